package io.ep4j.internal.benchmarks;

import java.util.List;
import java.util.Locale;
import java.util.regex.Pattern;

/** Draws the speed of dispatch and combine, as shares of a plain copy, in SVG. Each table becomes a panel of bars. */
final class Chart {
    private static final int WIDTH = 760;
    private static final int PLOT_LEFT = 210;
    private static final int PLOT_WIDTH = 510;
    private static final int BAR_HEIGHT = 12;
    private static final int ROW_HEIGHT = 2 * BAR_HEIGHT + 8;
    private static final List<String> SERIES = List.of("dispatch", "combine");
    private static final List<String> COLOURS = List.of("#1f6fb4", "#e8912d");

    /** Matches as many whole words of one line as fit across the chart. */
    private static final Pattern CAPTION_LINE = Pattern.compile("(\\S.{0,114})(?:\\s|$)");

    private final StringBuilder body = new StringBuilder();
    private int top = 44;

    Chart() {
        add("<text x='16' y='26' font-size='15' font-weight='bold'>Speed as a share of a plain copy</text>");
        for (int i = 0; i < SERIES.size(); i++) {
            int x = WIDTH - 200 + 95 * i;
            add("<rect x='%d' y='16' width='%d' height='%2$d' fill='%s'/>", x, BAR_HEIGHT, COLOURS.get(i));
            add("<text x='%d' y='26'>%s</text>", x + BAR_HEIGHT + 5, SERIES.get(i));
        }
    }

    /**
     * Adds a panel. Under the title it prints the table's method and hardware, so that the chart can be read apart from
     * its page.
     */
    void panel(String title, List<BenchmarkResult> rows) {
        double maxShare = rows.stream()
                .flatMap(row -> SERIES.stream().map(series -> row.get(series + "_of_copy")))
                .reduce(1.0, Math::max);
        add("<text x='16' y='%d' font-weight='bold'>%s</text>", top + 14, escape(title));
        top += 20;
        CAPTION_LINE.matcher(rows.get(0).method().replace("`", "")).results().forEach(line -> {
            add("<text x='16' y='%d' font-size='11' fill='#555'>%s</text>", top + 11, escape(line.group(1)));
            top += 15;
        });
        top += 6;
        int bottom = top + rows.size() * ROW_HEIGHT;
        for (int quarter = 0; quarter <= 4 * maxShare; quarter++) {
            double x = PLOT_LEFT + PLOT_WIDTH * quarter / 4.0 / maxShare;
            add("<path d='M%.1f %dV%d' stroke='#ddd'/>", x, top, bottom);
            add("<text x='%.1f' y='%d' text-anchor='middle' fill='#666'>%d%%</text>", x, bottom + 14, 25 * quarter);
        }
        for (BenchmarkResult row : rows) {
            String name = row.row().replaceAll("`| \\(.*", "");
            add("<text x='%d' y='%d' text-anchor='end'>%s</text>", PLOT_LEFT - 8, top + BAR_HEIGHT + 8, escape(name));
            for (int i = 0; i < SERIES.size(); i++) {
                double share = row.get(SERIES.get(i) + "_of_copy");
                double length = PLOT_WIDTH * share / maxShare;
                int y = top + 4 + i * BAR_HEIGHT;
                add(
                        "<rect x='%d' y='%d' width='%.1f' height='%d' fill='%s'/>",
                        PLOT_LEFT, y, length, BAR_HEIGHT - 1, COLOURS.get(i));
                add(
                        "<text x='%.1f' y='%d' font-size='11'>%s</text>",
                        PLOT_LEFT + length + 4, y + 10, MarkdownTables.percent(share));
            }
            top += ROW_HEIGHT;
        }
        top += 30;
    }

    String svg() {
        return "<svg xmlns='http://www.w3.org/2000/svg' width='" + WIDTH + "' height='" + top
                + "' font-family='sans-serif' font-size='12' fill='#222'>\n"
                + "<rect width='100%' height='100%' fill='#fff'/>\n" + body + "</svg>\n";
    }

    private static String escape(String text) {
        return text.replace("&", "&amp;").replace("<", "&lt;");
    }

    private void add(String format, Object... values) {
        body.append(String.format(Locale.ROOT, format, values)).append('\n');
    }
}
