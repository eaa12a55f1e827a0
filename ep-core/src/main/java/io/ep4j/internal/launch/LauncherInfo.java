package io.ep4j.internal.launch;

import io.ep4j.BadConfigException;
import java.util.Map;
import java.util.Optional;
import java.util.function.Supplier;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * What one launcher says of a process. A number that it does not give is -1, and a text empty.
 *
 * @param coordinator rank 0's host, worked out only if the config names none
 * @param key a random value that the launcher gave to this job's ranks alone
 */
record LauncherInfo(
        String name,
        int rank,
        int ranks,
        int localRank,
        int localRanks,
        Supplier<String> coordinator,
        String id,
        String key) {
    static final LauncherInfo NONE = new LauncherInfo("the config", -1, -1, -1, -1, () -> "", "", "");

    /** Reads the launchers' variables. The innermost launcher comes first: torchrun is often started by srun. */
    record Reader(Map<String, String> environment, Supplier<String> ownName) {
        /** SLURM numbers its batch, extern and interactive steps from here up; none of them is a parallel launch. */
        private static final long SPECIAL_STEPS = 0xfffffff0L;

        private static final Pattern HOST_RANGE = Pattern.compile("\\[(\\d+)[^]]*]");

        Optional<LauncherInfo> read() {
            boolean ranked = has("RANK") && has("WORLD_SIZE");
            if (ranked && has("LOCAL_RANK")) {
                return Optional.of(torch("torchrun"));
            }
            if (has("OMPI_COMM_WORLD_RANK")) {
                return Optional.of(openMpi());
            }
            if (inSlurmStep()) {
                return Optional.of(slurm());
            }
            if (has("JOB_COMPLETION_INDEX")) {
                return Optional.of(kubernetes());
            }
            // Without LOCAL_RANK these two often count hosts, so they are believed last.
            return ranked && has("MASTER_ADDR") ? Optional.of(torch("RANK and WORLD_SIZE")) : Optional.empty();
        }

        private LauncherInfo torch(String name) {
            return new LauncherInfo(
                    name,
                    number("RANK"),
                    number("WORLD_SIZE"),
                    number("LOCAL_RANK"),
                    number("LOCAL_WORLD_SIZE"),
                    () -> text("MASTER_ADDR"),
                    text("MASTER_PORT"),
                    "");
        }

        private LauncherInfo openMpi() {
            return new LauncherInfo(
                    "Open MPI",
                    number("OMPI_COMM_WORLD_RANK"),
                    number("OMPI_COMM_WORLD_SIZE"),
                    number("OMPI_COMM_WORLD_LOCAL_RANK"),
                    number("OMPI_COMM_WORLD_LOCAL_SIZE"),
                    () -> has("MASTER_ADDR") ? text("MASTER_ADDR") : firstHost(text("SLURM_JOB_NODELIST")),
                    text("PMIX_NAMESPACE"),
                    text("OMPI_MCA_orte_precondition_transports"));
        }

        private boolean inSlurmStep() {
            String step = text("SLURM_STEP_ID");
            return has("SLURM_PROCID")
                    && has("SLURM_STEP_NUM_TASKS")
                    && step.matches("\\d{1,10}")
                    && Long.parseLong(step) < SPECIAL_STEPS
                    // A shell from `srun --pty` is a step too, but its commands are not its other tasks'.
                    && !has("SLURM_PTY_PORT");
        }

        private LauncherInfo slurm() {
            int ranks = number("SLURM_STEP_NUM_TASKS");
            return new LauncherInfo(
                    "SLURM",
                    number("SLURM_PROCID"),
                    ranks,
                    number("SLURM_LOCALID"),
                    number("SLURM_STEP_NUM_NODES") == 1 ? ranks : -1,
                    () -> firstHost(text("SLURM_STEP_NODELIST")),
                    text("SLURM_JOB_ID") + "." + text("SLURM_STEP_ID"),
                    "");
        }

        /** An Indexed Job's pod is named JOB-INDEX, and a headless service gives it JOB-INDEX.SERVICE in DNS. */
        private LauncherInfo kubernetes() {
            int index = number("JOB_COMPLETION_INDEX");
            Supplier<String> first = () -> {
                Matcher name = Pattern.compile("([^.]+)-" + index + "(\\..+)").matcher(ownName.get());
                return name.matches() ? name.group(1) + "-0" + name.group(2) : "";
            };
            return new LauncherInfo(
                    "the Kubernetes Indexed Job",
                    index,
                    number("WORLD_SIZE"),
                    -1,
                    -1,
                    () -> has("MASTER_ADDR") ? text("MASTER_ADDR") : first.get(),
                    "",
                    "");
        }

        /** Returns the first host of a list such as {@code rack[1-2]n[07-09,12],login}. */
        private static String firstHost(String list) {
            return HOST_RANGE.matcher(list).replaceAll("$1").split(",", -1)[0];
        }

        private boolean has(String variable) {
            return !text(variable).isEmpty();
        }

        private String text(String variable) {
            return environment.getOrDefault(variable, "").strip();
        }

        private int number(String variable) {
            String text = text(variable);
            if (!text.matches("\\d{0,9}")) {
                throw new BadConfigException("environment variable " + variable + " is '" + text
                        + "'; a launcher sets it to a whole number, so correct it or unset it");
            }
            return text.isEmpty() ? -1 : Integer.parseInt(text);
        }
    }
}
