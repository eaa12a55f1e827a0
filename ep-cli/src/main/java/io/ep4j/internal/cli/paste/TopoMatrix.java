package io.ep4j.internal.cli.paste;

import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.regex.Pattern;

/**
 * The table that {@code nvidia-smi topo -m} or {@code nvidia-smi topo -p2p r} prints.
 *
 * @param labels the names of the rows, which are also the names of the columns: first the GPUs, then the NICs
 * @param gpus how many of the labels are GPUs
 * @param p2p whether the cells give peer access ({@code -p2p r}) and not the kind of link ({@code -m})
 */
record TopoMatrix(List<String> labels, int gpus, List<List<String>> cells, boolean p2p) {
    private static final Pattern GPU = Pattern.compile("GPU\\d{1,4}");
    private static final Pattern LINK = Pattern.compile("NV\\d+|PIX|PXB|PHB|NODE|SYS|SOC|C2C");
    private static final Pattern ACCESS = Pattern.compile("OK|CNS|GNS|TNS|NS|DR|U");
    private static final Pattern HEADER = Pattern.compile("GPU0 (GPU1\\b|NIC0\\b|mlx\\d_|CPU Affinity).*");
    private static final Pattern ROW = Pattern.compile("(GPU|NIC)\\d+ (X|" + LINK + "|" + ACCESS + ")( .*)?");

    static final int MAX_COLUMNS = 512;

    /** Returns whether the line at the given index is the header of a table. */
    static boolean startsAt(List<PasteLine> lines, int at) {
        String text = lines.get(at).text();
        return !isRow(lines.get(at))
                && (HEADER.matcher(text).matches()
                        || (text.matches("GPU0( .*)?")
                                && at + 1 < lines.size()
                                && lines.get(at + 1).text().matches("GPU0 X( .*)?")));
    }

    static boolean isRow(PasteLine line) {
        return ROW.matcher(line.text()).matches();
    }

    /** Reads the table whose header is at the given index. One row follows the header for each label. */
    static TopoMatrix read(List<PasteLine> lines, int at) {
        PasteLine header = lines.get(at);
        List<String> labels =
                header.words().stream().takeWhile(word -> !word.equals("CPU")).toList();
        int gpus = (int)
                labels.stream().takeWhile(label -> GPU.matcher(label).matches()).count();
        if (labels.size() > MAX_COLUMNS) {
            throw header.error("the table has over " + MAX_COLUMNS + " GPUs and NICs");
        }
        if (Set.copyOf(labels).size() < labels.size()) {
            throw header.error("the table's header names a column twice");
        }
        List<List<String>> cells = new ArrayList<>();
        Pattern cellFormat = null;
        for (int row = 0; row < labels.size(); row++) {
            String label = labels.get(row);
            if (at + 1 + row == lines.size()) {
                throw lines.get(at + row).error("the table ends here, without its row " + label);
            }
            PasteLine line = lines.get(at + 1 + row);
            List<String> words = line.words();
            if (!words.get(0).equals(label)) {
                throw line.error("the table's row " + label + " should be here, but the line starts with '"
                        + words.get(0) + "'");
            }
            if (words.size() <= labels.size()) {
                throw line.error("row " + label + " has " + (words.size() - 1) + " of " + labels.size() + " cells");
            }
            for (int column = 0; column < labels.size(); column++) {
                String cell = words.get(1 + column);
                if (cellFormat == null && column != row) {
                    cellFormat = ACCESS.matcher(cell).matches() ? ACCESS : LINK;
                }
                if (column == row
                        ? !cell.equals("X")
                        : cellFormat != null && !cellFormat.matcher(cell).matches()) {
                    throw line.error("row " + label + " has '" + cell + "' under " + labels.get(column)
                            + ", which is not valid there");
                }
            }
            if (words.size() > labels.size() + 1 && words.get(labels.size() + 1).matches(LINK + "|" + ACCESS)) {
                throw line.error("row " + label + " has more cells than the header has columns");
            }
            cells.add(words.subList(1, 1 + labels.size()));
        }
        return new TopoMatrix(labels, gpus, cells, ACCESS.equals(cellFormat));
    }

    String cell(int row, int column) {
        return cells.get(row).get(column);
    }
}
