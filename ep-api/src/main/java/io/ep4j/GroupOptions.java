package io.ep4j;

import io.ep4j.spi.Rendezvous;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import org.jspecify.annotations.Nullable;

/**
 * How a group finds its ranks and its config. Immutable.
 */
public final class GroupOptions {
    private final @Nullable String profile;
    private final @Nullable Path configFile;
    private final Map<String, String> settings;
    private final String name;
    private final List<Integer> members;
    private final @Nullable Rendezvous rendezvous;

    private GroupOptions(
            @Nullable String profile,
            @Nullable Path configFile,
            Map<String, String> settings,
            String name,
            List<Integer> members,
            @Nullable Rendezvous rendezvous) {
        if (name.isBlank() || name.length() > 200) {
            throw new BadConfigException("a group's name must have 1 to 200 characters, but is '" + name + "'");
        }
        if (Set.copyOf(members).size() != members.size() || members.stream().anyMatch(rank -> rank < 0)) {
            throw new BadConfigException("members is " + members + "; name ranks of the job, each once");
        }
        this.profile = profile;
        this.configFile = configFile;
        this.settings = Map.copyOf(settings);
        this.name = name;
        this.members = List.copyOf(members);
        this.rendezvous = rendezvous;
    }

    /** Returns options that leave everything to the launcher and the config. */
    public static GroupOptions defaults() {
        return new GroupOptions(null, null, Map.of(), "default", List.of(), null);
    }

    public GroupOptions withProfile(String value) {
        return new GroupOptions(value, configFile, settings, name, members, rendezvous);
    }

    public GroupOptions withConfigFile(Path value) {
        return new GroupOptions(profile, value, settings, name, members, rendezvous);
    }

    /** Sets one config key, such as {@code path} to {@code proxy}. */
    public GroupOptions with(String key, String value) {
        Map<String, String> changed = new HashMap<>(settings);
        changed.put(key, value);
        return new GroupOptions(profile, configFile, changed, name, members, rendezvous);
    }

    /** Puts this rank on the device that the caller's tensors are on. */
    public GroupOptions withDevice(DeviceId value) {
        return with("device", value.kind()).with("device-index", Integer.toString(value.index()));
    }

    /** Says which rank this is, of how many, and where rank 0 listens ({@code host:port}), in place of a launcher. */
    public GroupOptions withRank(int rank, int ranks, String coordinator) {
        return with("rank", Integer.toString(rank))
                .with("ranks", Integer.toString(ranks))
                .with("coordinator", coordinator);
    }

    /**
     * Opens this generation of the group. A rank joins only ranks that give the same generation, so no rank of an older
     * one can join.
     */
    public GroupOptions withGeneration(int value) {
        return with("rendezvous.generation", Integer.toString(value));
    }

    public GroupOptions withName(String value) {
        return new GroupOptions(profile, configFile, settings, value, members, rendezvous);
    }

    /**
     * Makes a group of some of the job's ranks. Only those ranks open the group, and the first one listed is its rank
     * 0.
     */
    public GroupOptions withMembers(List<Integer> value) {
        return new GroupOptions(profile, configFile, settings, name, value, rendezvous);
    }

    /**
     * Sets the group up over the caller's own all-gather, whose ranks become the group's ranks. The group closes the
     * rendezvous.
     */
    public GroupOptions withRendezvous(Rendezvous value) {
        return new GroupOptions(profile, configFile, settings, name, members, value);
    }

    /** Leaves out the settings' values, since one may be the job's secret. */
    @Override
    public String toString() {
        return "GroupOptions[name=" + name + ", members=" + members + ", profile=" + profile + ", configFile="
                + configFile + ", settings=" + new TreeSet<>(settings.keySet()) + "]";
    }

    public @Nullable String profile() {
        return profile;
    }

    public @Nullable Path configFile() {
        return configFile;
    }

    /** Returns config keys and their values as HOCON text, which win over every other layer. */
    public Map<String, String> settings() {
        return settings;
    }

    /** Returns the name, which distinguishes this group from others that open at the same time over the same ranks. */
    public String name() {
        return name;
    }

    /** Returns the job's ranks that form the group, in the group's order; empty for all. */
    public List<Integer> members() {
        return members;
    }

    /** Returns the caller's own all-gather, in place of the launcher and TCP. */
    public @Nullable Rendezvous rendezvous() {
        return rendezvous;
    }

    @Override
    public boolean equals(@Nullable Object other) {
        return other instanceof GroupOptions that && values().equals(that.values());
    }

    @Override
    public int hashCode() {
        return values().hashCode();
    }

    private List<?> values() {
        return Arrays.asList(profile, configFile, settings, name, members, rendezvous);
    }
}
