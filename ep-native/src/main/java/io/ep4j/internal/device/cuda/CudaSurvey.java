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
 * Builds a {@link GpuSurvey} from the lines that {@code cuda/survey.cpp} writes. CUDA reports only the GPUs that this
 * process can use, and NVML reports all GPUs of the host, so the two lists are merged. A line has tab-separated fields,
 * and its first field says what kind of line it is.
 */
final class CudaSurvey {
    // The fields of a "cuda" or "nvml" line. Only an "nvml" line has the last two.
    private static final int INDEX = 1;
    private static final int UUID = 2;
    private static final int BUS_ID = 3;
    private static final int CAPABILITY = 4;
    private static final int MEMORY_BYTES = 5;
    private static final int NAME = 6;
    private static final int MIG_MODE = 7;
    private static final int FABRIC = 8;

    /** A GPU, with its index in NVML, or -1 if it has none. */
    private record SurveyedGpu(Gpu gpu, int nvml) {}

    private final List<String[]> cuda = new ArrayList<>();
    private final List<String[]> nvml = new ArrayList<>();
    private final Map<String, Boolean> peerFlags = new HashMap<>();
    private final Map<String, Integer> activeLinks = new HashMap<>();
    private final Map<String, String> otherLines = new HashMap<>();

    private CudaSurvey(String lines) {
        lines.lines().map(line -> line.split("\t", -1)).forEach(fields -> {
            switch (fields[0]) {
                case "cuda" -> cuda.add(fields);
                case "nvml" -> nvml.add(fields);
                case "nvlinks" -> activeLinks.put(fields[1], Integer.parseInt(fields[2]));
                case "access", "read", "nvlink" ->
                    peerFlags.put(fields[0] + fields[1] + ">" + fields[2], fields[3].equals("1"));
                default -> otherLines.put(fields[0], fields[fields.length - 1]);
            }
        });
    }

    static GpuSurvey read(String lines) {
        return new CudaSurvey(lines).merge();
    }

    private GpuSurvey merge() {
        List<SurveyedGpu> gpus = new ArrayList<>();
        List<String[]> hidden = new ArrayList<>(nvml);
        for (String[] visible : cuda) {
            // A MIG slice has its own UUID, so its physical GPU is found by bus id.
            String[] physical = nvml.stream()
                    .filter(other -> other[UUID].equals(visible[UUID]))
                    .findFirst()
                    .or(() -> nvml.stream()
                            .filter(other -> busId(other[BUS_ID]).equals(busId(visible[BUS_ID])))
                            .findFirst())
                    .orElse(null);
            hidden.remove(physical);
            boolean slice = visible[NAME].contains(" MIG ") || (physical != null && physical[MIG_MODE].equals("1"));
            int index = physical == null || slice ? -1 : Integer.parseInt(physical[INDEX]);
            gpus.add(new SurveyedGpu(
                    gpu(visible, Integer.parseInt(visible[INDEX]), slice, slice ? null : physical), index));
        }
        hidden.forEach(
                fields -> gpus.add(new SurveyedGpu(gpu(fields, -1, false, fields), Integer.parseInt(fields[INDEX]))));
        gpus.sort(Comparator.comparing(found -> found.gpu().busId()));
        List<Finding> findings = new ArrayList<>();
        if (otherLines.containsKey("no-nvml") && !cuda.isEmpty()) {
            findings.add(Finding.warning(
                    "NVML is unavailable (" + otherLines.get("no-nvml")
                            + "), so ep4j cannot distinguish NVLink from PCIe",
                    "add 'utility' to the container's NVIDIA_DRIVER_CAPABILITIES, or set planner.pcie-islands = true"));
        }
        if (otherLines.containsKey("no-cuda") && !nvml.isEmpty()) {
            findings.add(Finding.warning(
                    "there are GPUs, but CUDA does not start: " + otherLines.get("no-cuda"),
                    "check CUDA_VISIBLE_DEVICES, and on NVSwitch hosts that nvidia-fabricmanager runs"));
        }
        if (gpus.stream().anyMatch(found -> found.gpu().migSlice())) {
            findings.add(
                    Finding.info("MIG slices have no peer memory, so each is an island", "turn MIG off to use NVLink"));
        }
        return new GpuSurvey(
                gpus.stream().map(SurveyedGpu::gpu).toList(),
                gpus.stream()
                        .map(from -> gpus.stream().map(to -> link(from, to)).toList())
                        .toList(),
                otherLines.getOrDefault("driver", ""),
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
        Boolean access = peerFlags.getOrDefault(
                "access" + from.gpu().ordinal() + ">" + to.gpu().ordinal(), peerFlags.get("read" + inNvml));
        if (peerFlags.getOrDefault("nvlink" + inNvml, false)) {
            return access == null || access ? GpuLink.NVLINK : GpuLink.NVLINK_REFUSED;
        }
        return access == null ? GpuLink.UNKNOWN : access ? GpuLink.PCIE : GpuLink.NONE;
    }

    private Gpu gpu(String[] fields, int ordinal, boolean slice, String @Nullable [] inNvml) {
        String fabric = inNvml == null ? "" : inNvml[FABRIC];
        int nvlinks = inNvml == null ? 0 : activeLinks.getOrDefault(inNvml[INDEX], 0);
        // One NVLink carries 25 GB/s in each direction from Volta on, and 50 GB/s from Blackwell on.
        long bytesPerSecond = Integer.parseInt(fields[CAPABILITY]) >= 100 ? 50_000_000_000L : 25_000_000_000L;
        return new Gpu(
                slice ? fields[UUID].replace("GPU-", "MIG-") : fields[UUID],
                fields[NAME],
                ordinal,
                busId(fields[BUS_ID]),
                Integer.parseInt(fields[CAPABILITY]),
                Long.parseLong(fields[MEMORY_BYTES]),
                slice,
                // A single NVSwitch host also reports a fabric, but with a cluster id of zeros.
                fabric.matches("[0-]*(\\..*)?") ? "" : fabric,
                nvlinks * bytesPerSecond);
    }

    /**
     * Converts a PCI bus id to the form of sysfs, which has four lower-case digits of domain where NVML has eight
     * upper-case.
     */
    private static String busId(String text) {
        return text.toLowerCase(Locale.ROOT).replaceFirst("^0+(?=\\p{XDigit}{4,}:)", "");
    }
}
