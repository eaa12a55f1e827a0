package io.ep4j.topology;

import io.ep4j.LibraryMade;
import java.util.List;

/**
 * The GPUs of a host, as one process finds them.
 *
 * @param gpus the GPUs in the order of their bus ids, including those that are hidden from the process
 * @param links each GPU's link to each GPU
 * @param driver the driver's name and version, for messages
 * @param findings what is wrong with the GPUs or their driver, and what the driver could not be asked
 */
@LibraryMade
public record GpuSurvey(List<Gpu> gpus, List<List<GpuLink>> links, String driver, List<Finding> findings) {
    /** The survey of a host without GPUs. */
    public static final GpuSurvey NONE = new GpuSurvey(List.of(), List.of(), "", List.of());

    public GpuSurvey {
        gpus = List.copyOf(gpus);
        links = links.stream().map(List::copyOf).toList();
        findings = List.copyOf(findings);
        int count = gpus.size();
        if (links.size() != count || links.stream().anyMatch(row -> row.size() != count)) {
            throw new IllegalArgumentException("links must have a row and a column for each of " + count + " GPUs");
        }
    }

    public GpuLink link(int from, int to) {
        return links.get(from).get(to);
    }
}
