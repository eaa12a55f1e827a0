package io.ep4j.internal.text;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Comparator;
import java.util.List;
import java.util.Locale;
import java.util.TreeSet;
import java.util.stream.IntStream;

/** Formats values for messages, and keeps lists short so that a large group's messages stay readable. */
public final class Format {
    private static final int MAX_ITEMS = 8;

    private Format() {}

    /** Returns, for example, {@code rank 3} or {@code ranks 0-2, 5}. */
    public static String ranks(Collection<Integer> ranks) {
        return numbered("rank", ranks);
    }

    /** Returns, for example, {@code GPU 3} or {@code GPUs 0-2, 5}. */
    public static String numbered(String noun, Collection<Integer> numbers) {
        return noun + (new TreeSet<>(numbers).size() == 1 ? " " : "s ") + ranges(numbers);
    }

    /** Returns, for example, {@code 0-2, 5}. */
    public static String ranges(Collection<Integer> numbers) {
        List<Integer> sorted = List.copyOf(new TreeSet<>(numbers));
        List<String> runs = new ArrayList<>();
        int first = 0;
        for (int i = 0; i < sorted.size(); i++) {
            if (i + 1 == sorted.size() || sorted.get(i + 1) != sorted.get(i) + 1) {
                runs.add(sorted.get(first) + (i == first ? "" : "-" + sorted.get(i)));
                first = i + 1;
            }
        }
        return joinFirst(runs, ", ");
    }

    /** Joins the first few items, and counts the rest. */
    public static String joinFirst(Collection<?> items, String separator) {
        List<String> first =
                items.stream().limit(MAX_ITEMS).map(Object::toString).toList();
        int rest = items.size() - first.size();
        return String.join(separator, first) + (rest == 0 ? "" : " and " + rest + " more");
    }

    /** Returns, for example, {@code 1 host} or {@code 2 hosts}. */
    public static String count(long count, String noun) {
        return count + " " + noun + (count == 1 ? "" : "s");
    }

    /** Returns, for example, {@code 1.5 GiB}. */
    public static String bytes(long bytes) {
        int unit = (63 - Long.numberOfLeadingZeros(Math.max(1, bytes))) / 10;
        return unit == 0
                ? bytes + " B"
                : String.format(Locale.ROOT, "%.1f %ciB", bytes / Math.pow(1024, unit), "KMGTPE".charAt(unit - 1));
    }

    public static String duration(Duration duration) {
        long millis = duration.toMillis();
        return millis % 1000 == 0 ? millis / 1000 + " s" : millis + " ms";
    }

    /** Returns an exception's message, or its class if it has none. */
    public static String messageOf(Throwable error) {
        String message = error.getMessage();
        return message == null ? error.toString() : message;
    }

    /**
     * Returns the candidate with the smallest edit distance to a word. A dotted name also matches by its last part, at
     * a cost of two edits.
     */
    public static String nearest(String word, Collection<String> candidates) {
        String wanted = word.toLowerCase(Locale.ROOT);
        return new TreeSet<>(candidates)
                .stream()
                        .min(Comparator.comparingInt(candidate -> {
                            String known = candidate.toLowerCase(Locale.ROOT);
                            return Math.min(edits(wanted, known), 2 + edits(lastPart(wanted), lastPart(known)));
                        }))
                        .orElse("");
    }

    private static String lastPart(String key) {
        return key.substring(key.lastIndexOf('.') + 1);
    }

    private static int edits(String from, String to) {
        int[] row = IntStream.rangeClosed(0, to.length()).toArray();
        for (int i = 0; i < from.length(); i++) {
            int diagonal = row[0]++;
            for (int j = 1; j < row.length; j++) {
                int replace = diagonal + (from.charAt(i) == to.charAt(j - 1) ? 0 : 1);
                diagonal = row[j];
                row[j] = Math.min(replace, Math.min(row[j], row[j - 1]) + 1);
            }
        }
        return row[to.length()];
    }
}
