package io.ep4j.internal.benchmarks;

import java.util.List;
import java.util.Locale;

/** Draws dispatch and combine as shares of a plain copy, in SVG: a panel of bars for each table. */
final class Chart {
    private static final int WIDTH = 760;
    private static final int LEFT = 190;
    private static final int PLOT = 510;
    private static final int BAR = 12;
    private static final int ROW = 2 * BAR + 8;
    private static final List<String> SERIES = List.of("dispatch", "combine");
    private static final List<String> COLOURS = List.of("#1f6fb4", "#e8912d");

    private final StringBuilder body = new StringBuilder();
    private int top = 44;

    Chart() {
        add("<text x='16' y='26' font-size='15' font-weight='bold'>Speed as a share of a plain copy</text>");
        for (int i = 0; i < SERIES.size(); i++) {
            int x = WIDTH - 200 + 95 * i;
            add("<rect x='%d' y='16' width='%d' height='%2$d' fill='%s'/>", x, BAR, COLOURS.get(i));
            add("<text x='%d' y='26'>%s</text>", x + BAR + 5, SERIES.get(i));
        }
    }

    /** Adds a panel. Its title and rows' names are the suite's own, and need no escaping. */
    void panel(String title, List<BenchmarkResult> rows) {
        double most = rows.stream()
                .flatMap(row -> SERIES.stream().map(series -> row.get(series + "_of_copy")))
                .reduce(1.0, Math::max);
        add("<text x='16' y='%d' font-weight='bold'>%s</text>", top + 14, title);
        top += 24;
        int bottom = top + rows.size() * ROW;
        for (int quarter = 0; quarter <= 4 * most; quarter++) {
            double x = LEFT + PLOT * quarter / 4.0 / most;
            add("<path d='M%.1f %dV%d' stroke='#ddd'/>", x, top, bottom);
            add("<text x='%.1f' y='%d' text-anchor='middle' fill='#666'>%d%%</text>", x, bottom + 14, 25 * quarter);
        }
        for (BenchmarkResult row : rows) {
            String name = row.row().replaceAll("`| \\(.*", "");
            add("<text x='%d' y='%d' text-anchor='end'>%s</text>", LEFT - 8, top + BAR + 8, name);
            for (int i = 0; i < SERIES.size(); i++) {
                double share = row.get(SERIES.get(i) + "_of_copy");
                double length = PLOT * share / most;
                int y = top + 4 + i * BAR;
                add(
                        "<rect x='%d' y='%d' width='%.1f' height='%d' fill='%s'/>",
                        LEFT, y, length, BAR - 1, COLOURS.get(i));
                add(
                        "<text x='%.1f' y='%d' font-size='11'>%s</text>",
                        LEFT + length + 4, y + 10, MarkdownTables.percent(share));
            }
            top += ROW;
        }
        top += 30;
    }

    String svg() {
        return "<svg xmlns='http://www.w3.org/2000/svg' width='" + WIDTH + "' height='" + top
                + "' font-family='sans-serif' font-size='12' fill='#222'>\n"
                + "<rect width='100%' height='100%' fill='#fff'/>\n" + body + "</svg>\n";
    }

    private void add(String format, Object... values) {
        body.append(String.format(Locale.ROOT, format, values)).append('\n');
    }
}
