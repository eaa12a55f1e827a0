package io.ep4j;

import com.typesafe.config.Config;
import io.ep4j.internal.config.Settings;
import io.ep4j.internal.layout.GroupLayout;
import io.ep4j.internal.layout.Islands;
import io.ep4j.topology.DataPath;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;

/**
 * Says what memory a spec would take on a cluster, without opening anything. Immutable.
 *
 * <pre>{@code
 * Sizing twoHosts = Sizing.of(DataPath.FULL, 8, 8);
 * long bytes = twoHosts.footprint(spec).totalBytes();
 * }</pre>
 */
public final class Sizing {
    private final DataPath path;
    private final List<List<Integer>> islands;
    private final String deviceKind;
    private final Config config;

    private Sizing(DataPath path, List<List<Integer>> islands, Config config) {
        this.path = path;
        this.islands = islands;
        this.config = config;
        String device = config.getString("device");
        deviceKind = device.equals("auto") ? DeviceId.cuda(0).kind() : device;
    }

    /** Sizes for islands of these many ranks, with the config that {@link ExpertGroup#open(GroupSpec)} would use. */
    public static Sizing of(DataPath path, int... islandSizes) {
        long ranks = Arrays.stream(islandSizes).asLongStream().sum();
        if (ranks > Islands.MAX_RANKS) {
            throw new BadConfigException(
                    "the islands have " + ranks + " ranks; ep4j takes at most " + Islands.MAX_RANKS);
        }
        if (islandSizes.length == 0 || Arrays.stream(islandSizes).anyMatch(size -> size < 1)) {
            throw new BadConfigException("the islands' sizes are " + Arrays.toString(islandSizes)
                    + "; give at least one island, and at least one rank to each");
        }
        List<List<Integer>> islands = new ArrayList<>();
        int first = 0;
        for (int size : islandSizes) {
            islands.add(IntStream.range(first, first + size).boxed().toList());
            first += size;
        }
        return new Sizing(path, islands, Settings.load(GroupOptions.defaults()));
    }

    /** Uses these options' config. {@code device = auto} counts as a GPU. */
    public Sizing withOptions(GroupOptions options) {
        return new Sizing(path, islands, Settings.load(options));
    }

    /** Returns what each rank would take. */
    public Footprint footprint(GroupSpec spec) {
        return GroupLayout.of(spec, path, islands, deviceKind, config).footprint();
    }

    /** Returns the largest {@code maxTokens} with which a rank's total fits the budget, or 0 if none does. */
    public int largestMaxTokens(GroupSpec spec, long budgetBytes) {
        return GroupLayout.largestMaxTokens(
                spec, path, islands, deviceKind, config, sized -> sized.totalBytes() <= budgetBytes);
    }
}
