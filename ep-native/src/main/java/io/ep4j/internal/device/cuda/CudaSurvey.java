package io.ep4j.internal.device.cuda;

import io.ep4j.topology.Finding;
import io.ep4j.topology.Gpu;
import io.ep4j.topology.GpuLink;
import io.ep4j.topology.GpuSurvey;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * Joins what CUDA says of the visible GPUs with what NVML says of all, from the lines that {@code cuda/survey.cpp}
 * writes. Each has fields between tabs, and the first names its kind.
 */
final class CudaSurvey {
    /** A GPU, with its index in NVML or -1. */
    private record SurveyedGpu(Gpu gpu, int nvml) {}

    private final List<String[]> cuda = new ArrayList<>();
    private final List<String[]> nvml = new ArrayList<>();
    private final Map<String, Boolean> pairs = new HashMap<>();
    private final Map<String, Integer> activeLinks = new HashMap<>();
    private final Map<String, String> notes = new HashMap<>();

    private CudaSurvey(String lines) {
        lines.lines().map(line -> line.split("\t", -1)).forEach(fields -> {
            switch (fields[0]) {
                case "cuda" -> cuda.add(fields);
                case "nvml" -> nvml.add(fields);
                case "nvlinks" -> activeLinks.put(fields[1], Integer.parseInt(fields[2]));
                case "access", "read", "nvlink" ->
                    pairs.put(fields[0] + fields[1] + ">" + fields[2], fields[3].equals("1"));
                default -> notes.put(fields[0], fields[fields.length - 1]);
            }
        });
    }

    static GpuSurvey read(String lines) {
        return new CudaSurvey(lines).join();
    }

    private GpuSurvey join() {
        List<SurveyedGpu> known = new ArrayList<>();
        List<String[]> hidden = new ArrayList<>(nvml);
        for (String[] visible : cuda) {
            String[] whole = nvml.stream()
                    .filter(other -> other[2].equals(visible[2]))
                    .findFirst()
                    .or(() -> nvml.stream()
                            .filter(other -> busId(other[3]).equals(busId(visible[3])))
                            .findFirst())
                    .orElse(null);
            hidden.remove(whole);
            boolean slice = visible[6].contains(" MIG ") || (whole != null && whole[7].equals("1"));
            int index = whole == null || slice ? -1 : Integer.parseInt(whole[1]);
            known.add(new SurveyedGpu(gpu(visible, Integer.parseInt(visible[1]), slice, slice ? null : whole), index));
        }
        hidden.forEach(
                fields -> known.add(new SurveyedGpu(gpu(fields, -1, false, fields), Integer.parseInt(fields[1]))));
        known.sort(Comparator.comparing(one -> one.gpu().busId()));
        List<Finding> findings = new ArrayList<>();
        if (notes.containsKey("no-nvml") && !cuda.isEmpty()) {
            findings.add(Finding.warning(
                    "NVML is unavailable (" + notes.get("no-nvml") + "), so NVLink cannot be told from PCIe",
                    "add 'utility' to the container's NVIDIA_DRIVER_CAPABILITIES, or set planner.pcie-islands = true"));
        }
        if (notes.containsKey("no-cuda") && !nvml.isEmpty()) {
            findings.add(Finding.warning(
                    "there are GPUs, but CUDA does not start: " + notes.get("no-cuda"),
                    "check CUDA_VISIBLE_DEVICES, and on NVSwitch hosts that nvidia-fabricmanager runs"));
        }
        if (known.stream().anyMatch(one -> one.gpu().migSlice())) {
            findings.add(
                    Finding.info("MIG slices have no peer memory, so each is an island", "turn MIG off to use NVLink"));
        }
        return new GpuSurvey(
                known.stream().map(SurveyedGpu::gpu).toList(),
                known.stream()
                        .map(from -> known.stream().map(to -> link(from, to)).toList())
                        .toList(),
                notes.getOrDefault("driver", ""),
                findings);
    }

    private GpuLink link(SurveyedGpu from, SurveyedGpu to) {
        if (from.equals(to)) {
            return GpuLink.NVLINK;
        }
        if (from.gpu().migSlice() || to.gpu().migSlice()) {
            return GpuLink.NONE;
        }
        String inNvml = from.nvml() + ">" + to.nvml();
        Boolean access = pairs.getOrDefault(
                "access" + from.gpu().ordinal() + ">" + to.gpu().ordinal(), pairs.get("read" + inNvml));
        if (pairs.getOrDefault("nvlink" + inNvml, false)) {
            return access == null || access ? GpuLink.NVLINK : GpuLink.NVLINK_REFUSED;
        }
        return access == null ? GpuLink.UNKNOWN : access ? GpuLink.PCIE : GpuLink.NONE;
    }

    private Gpu gpu(String[] fields, int ordinal, boolean slice, String @Nullable [] inNvml) {
        String fabric = inNvml == null ? "" : inNvml[8];
        int nvlinks = inNvml == null ? 0 : activeLinks.getOrDefault(inNvml[1], 0);
        // A link has carried 25 GB/s each way since Volta, and 50 since Blackwell.
        long bytesPerSecond = Integer.parseInt(fields[4]) >= 100 ? 50_000_000_000L : 25_000_000_000L;
        return new Gpu(
                slice ? fields[2].replace("GPU-", "MIG-") : fields[2],
                fields[6],
                ordinal,
                busId(fields[3]),
                Integer.parseInt(fields[4]),
                Long.parseLong(fields[5]),
                slice,
                // An NVSwitch host on its own reports a fabric too, with a cluster id of zeros.
                fabric.matches("[0-]*(\\..*)?") ? "" : fabric,
                nvlinks * bytesPerSecond);
    }

    /** NVML writes eight digits of the PCI domain, in upper case; sysfs writes four, in lower. */
    private static String busId(String text) {
        return text.toLowerCase(Locale.ROOT).replaceFirst("^0+(?=\\p{XDigit}{4,}:)", "");
    }
}
