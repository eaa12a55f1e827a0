package io.ep4j.internal.benchmarks;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Collectors;

/**
 * One measurement. A results file holds one on each line, as JSON.
 *
 * @param table the part and the device, such as {@code models-cuda}
 * @param method two lines: how the whole table was measured, and on what hardware
 * @param row the first cell of the measurement's row in the table
 * @param command the command that made the measurement
 */
record BenchmarkResult(String table, String method, String row, String command, Map<String, Double> figures) {
    private static final ObjectMapper JSON = new ObjectMapper();

    void appendTo(Path file) throws IOException {
        Files.writeString(file, JSON.writeValueAsString(this) + "\n", StandardOpenOption.APPEND);
    }

    /**
     * Returns each table's rows, taken from the last file that has the table. If a row was measured several times, each
     * figure is the median.
     */
    static Map<String, List<BenchmarkResult>> tables(List<Path> files) throws IOException {
        Map<String, List<BenchmarkResult>> tables = new LinkedHashMap<>();
        for (Path file : files) {
            Map<String, Map<String, List<BenchmarkResult>>> repeats = new LinkedHashMap<>();
            for (BenchmarkResult result : read(file)) {
                repeats.computeIfAbsent(result.table, table -> new LinkedHashMap<>())
                        .computeIfAbsent(result.row, row -> new ArrayList<>())
                        .add(result);
            }
            repeats.forEach((table, rows) -> tables.put(
                    table, rows.values().stream().map(BenchmarkResult::median).toList()));
        }
        return tables;
    }

    private static List<BenchmarkResult> read(Path file) throws IOException {
        try {
            return JSON.readerFor(BenchmarkResult.class)
                    .<BenchmarkResult>readValues(file.toFile())
                    .readAll();
        } catch (IOException e) {
            throw new IOException(file + " is not a file of results: " + e.getMessage(), e);
        }
    }

    private static BenchmarkResult median(List<BenchmarkResult> repeats) {
        Map<String, Double> figures = new TreeMap<>();
        repeats.stream()
                .flatMap(result -> result.figures.entrySet().stream())
                .collect(Collectors.groupingBy(
                        Map.Entry::getKey, Collectors.mapping(Map.Entry::getValue, Collectors.toList())))
                .forEach((name, values) -> {
                    List<Double> sorted = values.stream().sorted().toList();
                    figures.put(name, (sorted.get((sorted.size() - 1) / 2) + sorted.get(sorted.size() / 2)) / 2);
                });
        BenchmarkResult first = repeats.get(0);
        long count = repeats.stream()
                .filter(other -> other.command.equals(first.command))
                .count();
        String runs = count == 1 ? "" : " Medians of " + count + " runs.";
        return new BenchmarkResult(first.table, first.method + runs, first.row, first.command, figures);
    }

    /** Returns a figure, or NaN if it was not measured. */
    double get(String name) {
        return figures.getOrDefault(name, Double.NaN);
    }
}
