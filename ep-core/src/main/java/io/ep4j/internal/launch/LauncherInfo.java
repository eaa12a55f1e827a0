package io.ep4j.internal.launch;

import io.ep4j.BadConfigException;
import java.util.Map;
import java.util.Optional;
import java.util.function.Supplier;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * What one launcher's environment variables say about this process. A text that they do not give is empty.
 *
 * @param coordinator finds rank 0's host; it is called only if the config names none, because it may need a DNS look-up
 * @param jobId a text that all ranks of this job have, and other jobs do not
 * @param jobKey a random value that the launcher has given only to this job's ranks
 */
record LauncherInfo(String name, Numbering numbering, Supplier<String> coordinator, String jobId, String jobKey) {
    /** Stands for no launcher, when the config alone describes the job. */
    static final LauncherInfo NONE = new LauncherInfo("the config", new Numbering(-1, -1, -1, false), () -> "", "", "");

    /**
     * This process's position in the job. A number that the launcher does not give is -1.
     *
     * @param oneHost whether the launcher says that all ranks are on this host
     */
    record Numbering(int rank, int ranks, int localRank, boolean oneHost) {}

    /**
     * Reads the launchers' variables.
     *
     * @param localHostName finds this host's fully qualified name
     */
    record Reader(Map<String, String> environment, Supplier<String> localHostName) {
        /** SLURM numbers its batch, extern and interactive steps from here up. None of them is a parallel launch. */
        private static final long FIRST_SPECIAL_STEP = 0xfffffff0L;

        private static final Pattern HOST_RANGE = Pattern.compile("\\[(\\d+)[^]]*]");

        /**
         * Returns the innermost launcher. The order matters because one launcher, such as srun, often starts another.
         */
        Optional<LauncherInfo> read() {
            boolean hasRank = has("RANK") && has("WORLD_SIZE");
            if (hasRank && has("LOCAL_RANK")) {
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
            // Without LOCAL_RANK, RANK and WORLD_SIZE often count hosts and not processes, so they come last.
            return hasRank && has("MASTER_ADDR") ? Optional.of(torch("RANK and WORLD_SIZE")) : Optional.empty();
        }

        private LauncherInfo torch(String name) {
            Numbering numbering = numbering("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE");
            return new LauncherInfo(name, numbering, () -> text("MASTER_ADDR"), text("MASTER_PORT"), "");
        }

        private LauncherInfo openMpi() {
            String world = "OMPI_COMM_WORLD_";
            Numbering numbering = numbering(world + "RANK", world + "SIZE", world + "LOCAL_RANK", world + "LOCAL_SIZE");
            String host = has("MASTER_ADDR") ? text("MASTER_ADDR") : firstHost("SLURM_JOB_NODELIST");
            String jobKey = text("OMPI_MCA_orte_precondition_transports");
            return new LauncherInfo("Open MPI", numbering, () -> host, text("PMIX_NAMESPACE"), jobKey);
        }

        private boolean inSlurmStep() {
            String step = text("SLURM_STEP_ID");
            boolean parallel = step.matches("\\d{1,10}") && Long.parseLong(step) < FIRST_SPECIAL_STEP;
            // A shell from `srun --pty` is a SLURM step too, but the step's other tasks do not run the shell's
            // commands.
            return parallel && has("SLURM_PROCID") && has("SLURM_STEP_NUM_TASKS") && !has("SLURM_PTY_PORT");
        }

        private LauncherInfo slurm() {
            int ranks = number("SLURM_STEP_NUM_TASKS");
            boolean oneHost = number("SLURM_STEP_NUM_NODES") == 1;
            Numbering numbering = new Numbering(number("SLURM_PROCID"), ranks, number("SLURM_LOCALID"), oneHost);
            String jobId = text("SLURM_JOB_ID") + "." + text("SLURM_STEP_ID");
            return new LauncherInfo("SLURM", numbering, () -> firstHost("SLURM_STEP_NODELIST"), jobId, "");
        }

        /** An Indexed Job's pod is named JOB-INDEX, and a headless service gives it the DNS name JOB-INDEX.SERVICE. */
        private LauncherInfo kubernetes() {
            int index = number("JOB_COMPLETION_INDEX");
            Supplier<String> firstPod = () -> {
                Matcher name = Pattern.compile("([^.]+)-" + index + "(\\..+)").matcher(localHostName.get());
                return name.matches() ? name.group(1) + "-0" + name.group(2) : "";
            };
            Supplier<String> coordinator = has("MASTER_ADDR") ? () -> text("MASTER_ADDR") : firstPod;
            Numbering numbering = new Numbering(index, number("WORLD_SIZE"), -1, false);
            return new LauncherInfo("the Kubernetes Indexed Job", numbering, coordinator, "", "");
        }

        /** Reads the variables of these names. */
        private Numbering numbering(String rank, String ranks, String localRank, String localRanks) {
            return new Numbering(number(rank), number(ranks), number(localRank), number(localRanks) == number(ranks));
        }

        /**
         * Returns the first host in a variable that holds a SLURM host list, such as {@code
         * rack[1-2]n[07-09,12],login}.
         */
        private String firstHost(String variable) {
            return HOST_RANGE.matcher(text(variable)).replaceAll("$1").split(",", -1)[0];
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
