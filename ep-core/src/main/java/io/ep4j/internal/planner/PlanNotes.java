package io.ep4j.internal.planner;

import io.ep4j.internal.text.Format;
import io.ep4j.spi.Availability;
import io.ep4j.topology.Finding;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;

/** Collects a plan's reasons and findings. A finding that several hosts share is listed once, with their names. */
final class PlanNotes {
    final List<String> reasons = new ArrayList<>();
    private final Map<Finding, Set<String>> hostsByFinding = new LinkedHashMap<>();

    /** Adds a finding about the whole group. */
    void add(Finding finding) {
        hostsByFinding.putIfAbsent(finding, new LinkedHashSet<>());
    }

    /** Adds a warning about the whole group, whose cause and fix are those of an unavailable part. */
    void warn(String effect, Availability cause) {
        add(Finding.warning(effect + ": " + cause.reason(), cause.fix()));
    }

    /** Adds a finding about one host. */
    void add(String host, Finding finding) {
        hostsByFinding.computeIfAbsent(finding, key -> new LinkedHashSet<>()).add(host);
    }

    List<Finding> findings() {
        List<Finding> all = new ArrayList<>();
        hostsByFinding.forEach((finding, hosts) -> {
            String where = hosts.isEmpty() ? "" : "on " + Format.joinFirst(hosts, ", ") + ": ";
            all.add(new Finding(finding.severity(), where + finding.message(), finding.fix()));
        });
        return all;
    }
}
