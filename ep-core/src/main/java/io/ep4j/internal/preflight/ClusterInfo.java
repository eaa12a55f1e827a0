package io.ep4j.internal.preflight;

import com.google.common.collect.Table;
import com.google.common.collect.TreeBasedTable;
import com.google.common.primitives.Bytes;
import com.google.common.primitives.Ints;
import com.typesafe.config.Config;
import io.ep4j.BadConfigException;
import io.ep4j.GroupSpec;
import io.ep4j.SetupException;
import io.ep4j.internal.cluster.Topology;
import io.ep4j.internal.config.Settings;
import io.ep4j.internal.net.RecordCodec;
import io.ep4j.internal.preflight.RankInfo.HostInfo;
import io.ep4j.internal.preflight.RankInfo.SharedSetting;
import io.ep4j.internal.preflight.RankInfo.SharedSettings;
import io.ep4j.internal.text.Format;
import io.ep4j.spi.Rendezvous;
import java.lang.reflect.Field;
import java.lang.reflect.Modifier;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.IntFunction;

/**
 * What all ranks of a group have sent, after it is known that none has failed and that their settings agree.
 *
 * @param ranks each rank's message, in rank order
 * @param hosts each rank's view of its host, in rank order
 */
record ClusterInfo(List<RankInfo> ranks, List<HostInfo> hosts) {
    /** Returns the settings on which all ranks must agree. The spec is read by reflection, so that no field can be missed. */
    static SharedSettings sharedSettings(GroupSpec spec, Config config) {
        List<SharedSetting> settings = new ArrayList<>();
        try {
            for (Field field : GroupSpec.class.getDeclaredFields()) {
                if (!Modifier.isStatic(field.getModifiers())) {
                    Object value = GroupSpec.class.getMethod(field.getName()).invoke(spec);
                    settings.add(new SharedSetting("the spec's " + field.getName(), String.valueOf(value)));
                }
            }
        } catch (ReflectiveOperationException e) {
            throw new IllegalStateException("each field of GroupSpec needs a public accessor of the same name", e);
        }
        Settings.sharedValues(config)
                .forEach((key, value) -> settings.add(new SharedSetting("the config key " + key, value)));
        return new SharedSettings(settings);
    }

    /** Gathers every rank's message. If a rank has failed or the ranks disagree, every rank throws the same text. */
    static ClusterInfo gather(Rendezvous rendezvous, int version, RankInfo mine) {
        byte[] body = RecordCodec.encode(mine);
        List<byte[]> replies = rendezvous.allGather(Bytes.concat(Ints.toByteArray(version), body));
        int count = rendezvous.ranks();
        if (replies.size() != count || replies.stream().anyMatch(reply -> reply.length < Integer.BYTES)) {
            throw new SetupException("the rendezvous gave " + replies.size() + " parts for " + count
                    + " ranks, or an empty part; allGather must return every rank's bytes, in rank order");
        }
        String versions = disagreement("the protocol version", count, rank -> Ints.fromByteArray(replies.get(rank)));
        requireAgreement(versions, "run the same release of ep4j on every rank");
        List<RankInfo> ranks = replies.stream()
                .map(reply -> Arrays.copyOfRange(reply, Integer.BYTES, reply.length))
                .map(bytes -> RecordCodec.decode(bytes, RankInfo.class))
                .toList();
        requireNoErrors(ranks);
        requireSameSettings(ranks);

        Map<ByteBuffer, HostInfo> decoded = new HashMap<>();
        List<HostInfo> hosts = ranks.stream()
                .map(rank -> rank.host().length == 0 ? ranks.get(0).host() : rank.host())
                .map(bytes -> decoded.computeIfAbsent(
                        ByteBuffer.wrap(bytes), key -> RecordCodec.decode(bytes, HostInfo.class)))
                .toList();
        requireAgreement(
                disagreement("the device", count, rank -> hosts.get(rank).deviceKind()),
                "set the key device to the kind that you want, and the rank that cannot use it will say why");
        return new ClusterInfo(ranks, hosts);
    }

    private static void requireNoErrors(List<RankInfo> ranks) {
        List<String> errors = new ArrayList<>();
        Topology.groupRanks(ranks.size(), rank -> ranks.get(rank).error()).forEach((error, failed) -> {
            if (!error.isEmpty()) {
                errors.add(Format.ranks(failed) + ": " + error);
            }
        });
        if (!errors.isEmpty()) {
            String text = Format.joinFirst(errors, "\n");
            boolean badConfig = ranks.stream().anyMatch(RankInfo::badConfig);
            throw badConfig ? new BadConfigException(text) : new SetupException(text);
        }
    }

    private static void requireSameSettings(List<RankInfo> ranks) {
        byte[] first = ranks.get(0).settings();
        if (ranks.stream().allMatch(rank -> Arrays.equals(rank.settings(), first))) {
            return;
        }
        Table<String, Integer, String> values = TreeBasedTable.create();
        for (int rank = 0; rank < ranks.size(); rank++) {
            SharedSettings settings = RecordCodec.decode(ranks.get(rank).settings(), SharedSettings.class);
            for (SharedSetting setting : settings.all()) {
                values.put(setting.name(), rank, setting.value());
            }
        }
        List<String> differences = values.rowKeySet().stream()
                .map(name -> disagreement(
                        name, ranks.size(), rank -> values.row(name).getOrDefault(rank, "unknown")))
                .filter(text -> !text.isEmpty())
                .toList();
        requireAgreement(Format.joinFirst(differences, " and on "), "give every rank the same spec, config and jars");
    }

    /** Returns a text that says which ranks have which value, or an empty string if all have the same. */
    private static String disagreement(String what, int ranks, IntFunction<?> valueOf) {
        List<String> sides = new ArrayList<>();
        Topology.groupRanks(ranks, valueOf).forEach((value, which) -> sides.add(value + " on " + Format.ranks(which)));
        return sides.size() == 1 ? "" : what + " (" + Format.joinFirst(sides, "; ") + ")";
    }

    private static void requireAgreement(String disagreement, String fix) {
        if (!disagreement.isEmpty()) {
            throw new SetupException("ranks disagree on " + disagreement + "; " + fix);
        }
    }
}
