package io.ep4j.internal.preflight;

import com.typesafe.config.Config;
import io.ep4j.BadConfigException;
import io.ep4j.GroupSpec;
import io.ep4j.SetupException;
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
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeSet;
import java.util.function.IntFunction;

/** Every rank's facts, once it is known that none failed and that all agree. */
record ClusterInfo(List<RankInfo> facts, List<HostInfo> views) {
    private static final List<String> SPEC_FIELDS = Arrays.stream(GroupSpec.class.getDeclaredFields())
            .filter(field -> !Modifier.isStatic(field.getModifiers()))
            .map(Field::getName)
            .sorted()
            .toList();

    /** Returns a rank's spec, and the config that all ranks must share. */
    static SharedSettings terms(GroupSpec spec, Config config) {
        List<SharedSetting> terms = new ArrayList<>();
        try {
            for (String field : SPEC_FIELDS) {
                terms.add(new SharedSetting(
                        "the spec's " + field,
                        String.valueOf(GroupSpec.class.getMethod(field).invoke(spec))));
            }
        } catch (ReflectiveOperationException e) {
            throw new IllegalStateException("the spec's accessors are public", e);
        }
        Settings.sharedValues(config)
                .forEach((key, value) -> terms.add(new SharedSetting("the config key " + key, value)));
        return new SharedSettings(terms);
    }

    /** Gathers the facts, and throws the same text on every rank if anything is wrong with them. */
    static ClusterInfo gather(Rendezvous rendezvous, int version, RankInfo mine) {
        byte[] body = RecordCodec.encode(mine);
        List<byte[]> replies = rendezvous.allGather(ByteBuffer.allocate(Integer.BYTES + body.length)
                .putInt(version)
                .put(body)
                .array());
        int ranks = rendezvous.ranks();
        if (replies.size() != ranks || replies.stream().anyMatch(reply -> reply.length < Integer.BYTES)) {
            throw new SetupException("the rendezvous gave " + replies.size() + " parts for " + ranks
                    + " ranks, or an empty one; allGather must return every rank's bytes, in rank order");
        }
        require(
                disagreement(
                        "the protocol version",
                        ranks,
                        rank -> "" + ByteBuffer.wrap(replies.get(rank)).getInt()),
                "run the same release of ep4j on every rank");
        List<RankInfo> facts = replies.stream()
                .map(reply ->
                        RecordCodec.decode(Arrays.copyOfRange(reply, Integer.BYTES, reply.length), RankInfo.class))
                .toList();
        requireNoErrors(facts);
        requireSameTerms(facts);
        Map<ByteBuffer, HostInfo> distinct = new HashMap<>();
        List<HostInfo> views = facts.stream()
                .map(one -> one.view().length == 0 ? facts.get(0).view() : one.view())
                .map(view -> distinct.computeIfAbsent(
                        ByteBuffer.wrap(view), same -> RecordCodec.decode(view, HostInfo.class)))
                .toList();
        require(
                disagreement("the device", ranks, rank -> views.get(rank).deviceKind()),
                "set device to see why a rank cannot use it");
        return new ClusterInfo(facts, views);
    }

    private static void requireNoErrors(List<RankInfo> facts) {
        List<String> errors = new ArrayList<>();
        byValue(facts.size(), rank -> facts.get(rank).error()).forEach((error, ranks) -> {
            if (!error.isEmpty()) {
                errors.add(Format.ranks(ranks) + ": " + error);
            }
        });
        if (!errors.isEmpty()) {
            String text = Format.joinFirst(errors, "\n");
            throw facts.stream().anyMatch(RankInfo::badConfig)
                    ? new BadConfigException(text)
                    : new SetupException(text);
        }
    }

    private static void requireSameTerms(List<RankInfo> facts) {
        if (facts.stream()
                .allMatch(one -> Arrays.equals(one.terms(), facts.get(0).terms()))) {
            return;
        }
        List<Map<String, String>> values = new ArrayList<>();
        TreeSet<String> names = new TreeSet<>();
        for (RankInfo one : facts) {
            Map<String, String> own = new HashMap<>();
            RecordCodec.decode(one.terms(), SharedSettings.class)
                    .all()
                    .forEach(sharedSetting -> own.put(sharedSetting.name(), sharedSetting.value()));
            values.add(own);
            names.addAll(own.keySet());
        }
        List<String> differences = names.stream()
                .map(name -> disagreement(
                        name, facts.size(), rank -> values.get(rank).getOrDefault(name, "unknown")))
                .filter(text -> !text.isEmpty())
                .toList();
        require(Format.joinFirst(differences, " and on "), "give every rank the same spec, config and jars");
    }

    private static String disagreement(String what, int ranks, IntFunction<String> value) {
        List<String> sides = new ArrayList<>();
        byValue(ranks, value).forEach((text, which) -> sides.add(text + " on " + Format.ranks(which)));
        return sides.size() == 1 ? "" : what + " (" + Format.joinFirst(sides, "; ") + ")";
    }

    private static Map<String, List<Integer>> byValue(int ranks, IntFunction<String> value) {
        Map<String, List<Integer>> groups = new LinkedHashMap<>();
        for (int rank = 0; rank < ranks; rank++) {
            groups.computeIfAbsent(value.apply(rank), same -> new ArrayList<>()).add(rank);
        }
        return groups;
    }

    private static void require(String disagreement, String fix) {
        if (!disagreement.isEmpty()) {
            throw new SetupException("ranks disagree on " + disagreement + "; " + fix);
        }
    }
}
