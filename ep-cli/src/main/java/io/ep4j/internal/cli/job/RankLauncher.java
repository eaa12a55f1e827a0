package io.ep4j.internal.cli.job;

import com.typesafe.config.Config;
import io.ep4j.ExpertGroup;
import io.ep4j.GroupOptions;
import io.ep4j.GroupSpec;
import io.ep4j.internal.cli.common.BadInputException;
import io.ep4j.internal.cli.common.CommonOptions;
import io.ep4j.internal.config.Settings;
import io.ep4j.internal.launch.JobInfo;
import io.ep4j.internal.launch.Launchers;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.function.ToIntFunction;

/** Decides how many ranks a command has and where they run, and opens those of this process. */
public final class RankLauncher {
    private static final int MAX_LOCAL_RANKS = 1024;

    private final CommonOptions common;
    private final JobOptions options;
    private final GroupOptions groupOptions;
    private final Config config;
    private final Optional<JobInfo> job;

    /** What each source that names a number of ranks says. */
    private final Map<String, Long> claims = new LinkedHashMap<>();

    /**
     * Checks the config, so that a mistake in it is reported once, before any rank starts.
     *
     * @param settings the config keys that the command's own options stand for
     */
    public RankLauncher(CommonOptions common, JobOptions options, Map<String, String> settings) {
        this.common = common;
        this.options = options;
        if (options.spawned) {
            RankProcesses.exitWithParent();
        }
        GroupOptions all = options.addTo(common.groupOptions());
        for (Map.Entry<String, String> setting : settings.entrySet()) {
            all = all.with(setting.getKey(), setting.getValue());
        }
        groupOptions = all;
        config = Settings.load(groupOptions);
        job = Launchers.detect(config);
        job.ifPresent(found -> claims.put("the job has", (long) found.ranks()));
        if (options.ranks != null) {
            claims.put("--ranks asks for", (long) JobOptions.requireInRange("--ranks", options.ranks, 1, 1 << 16));
        }
        List<Integer> hosts = config.getIntList("simulate.hosts");
        if (!hosts.isEmpty()) {
            claims.put(
                    "--nodes adds up to", hosts.stream().mapToLong(size -> size).sum());
        }
        if (job.isPresent() && options.spawn == JobOptions.Spawn.PROCESSES && !options.spawned) {
            throw new BadInputException("this process is already rank "
                    + job.get().rank() + " of a job, so it cannot spawn ranks; leave out --spawn processes");
        }
    }

    /** Returns the checked config, below {@code ep4j}. */
    public Config config() {
        return config;
    }

    /** Returns whether no launcher started this process, so that it can fail early without leaving peers waiting. */
    public boolean isStandalone() {
        return job.isEmpty();
    }

    /** Returns the number of ranks that the launcher or the options ask for, or else {@code fallback}. */
    public int ranksOr(int fallback) {
        long ranks = claims.values().stream().findFirst().orElse((long) fallback);
        if (claims.values().stream().anyMatch(claim -> claim != ranks)) {
            List<String> said = claims.entrySet().stream()
                    .map(claim -> claim.getKey() + " " + claim.getValue())
                    .toList();
            throw new BadInputException(
                    "the numbers of ranks differ: " + String.join(", ", said) + "; make them agree");
        }
        if (job.isEmpty() && ranks > MAX_LOCAL_RANKS) {
            throw new BadInputException(ranks + " ranks are too many to start on one machine; use at most "
                    + MAX_LOCAL_RANKS + ", or a launcher");
        }
        return (int) ranks;
    }

    /** Requires the launcher and the options to agree with an input's number of ranks. */
    public void requireRanks(String input, int ranks) {
        claims.put(input + " holds", (long) ranks);
        ranksOr(ranks);
    }

    /**
     * Opens this process's ranks and runs {@code work} on them; or starts one copy of this command for each rank.
     *
     * @return the exit status
     */
    public int run(GroupSpec.Builder spec, int ranks, ToIntFunction<JobRanks> work) {
        if (job.isEmpty() && options.spawn == JobOptions.Spawn.PROCESSES) {
            // Building checks the spec once here, rather than in every child.
            spec.build();
            return new RankProcesses(common.arguments(), ranks, common.out(), common.err()).run();
        }
        try (JobRanks jobRanks = job.isPresent()
                ? new ProcessJobRanks(
                        ExpertGroup.open(
                                spec.channelBytes(Math.max(spec.build().channelBytes(), ProcessJobRanks.WINDOW_BYTES))
                                        .build(),
                                groupOptions),
                        options.spawned)
                : new ThreadJobRanks(ExpertGroup.openLocal(spec.build(), ranks, groupOptions))) {
            return work.applyAsInt(jobRanks);
        }
    }
}
