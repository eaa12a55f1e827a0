package io.ep4j.internal.cli.paste;

import io.ep4j.internal.cli.common.BadInputException;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.Pattern;

/**
 * A line of pasted output that is not blank. Terminal codes and quoting are removed, and the words are one space apart.
 *
 * @param number the line's number in its file, counted from 1
 */
record PasteLine(String file, int number, String text) {
    /** Matches terminal codes, also where copying has lost the escape character or has spelled it out. */
    private static final Pattern ANSI = Pattern.compile(
            "(?:\\e|\\^\\[|\\\\e|\\\\033|\\\\x1b|\u241b|\ufffd)\\[[\\d;?]*[a-zA-Z]|\\[[\\d;]+m|\\e\\][^\\a\\e]*\\a|\\e\\(B");

    private static final Pattern INVISIBLE = Pattern.compile("[\\p{Cf}\\p{Cc}&&[^\\t]]|`");
    private static final Pattern BLANKS = Pattern.compile("\\h+");

    private static final Pattern QUOTING = Pattern.compile("^[> ]+");
    private static final int MAX_CHARACTERS = 16_384;

    static List<PasteLine> of(String file, List<String> raw) {
        List<PasteLine> lines = new ArrayList<>();
        for (int i = 0; i < raw.size(); i++) {
            if (raw.get(i).length() > MAX_CHARACTERS) {
                throw new PasteLine(file, i + 1, "").error("the line is over " + MAX_CHARACTERS + " characters long");
            }
            String text =
                    INVISIBLE.matcher(ANSI.matcher(raw.get(i)).replaceAll("")).replaceAll("");
            text = QUOTING.matcher(BLANKS.matcher(text).replaceAll(" "))
                    .replaceFirst("")
                    .replace('\u2018', '\'')
                    .replace('\u2019', '\'')
                    .strip();
            if (!text.isEmpty()) {
                lines.add(new PasteLine(file, i + 1, text));
            }
        }
        return lines;
    }

    List<String> words() {
        return List.of(text.split(" "));
    }

    BadInputException error(String cause) {
        return new BadInputException(
                file + " line " + number + ": " + cause + "; paste one host's whole output, unwrapped");
    }
}
