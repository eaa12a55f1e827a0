package io.ep4j.internal.planner;

import io.ep4j.internal.text.Format;
import io.ep4j.topology.Finding;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;

/** Collects a plan's reasons and findings. A finding that many hosts share is told once. */
final class PlanNotes {
    final List<String> reasons = new ArrayList<>();
    private final Map<Finding, Set<String>> findings = new LinkedHashMap<>();

    void add(Finding finding) {
        findings.putIfAbsent(finding, new LinkedHashSet<>());
    }

    void add(String host, Finding finding) {
        findings.computeIfAbsent(finding, same -> new LinkedHashSet<>()).add(host);
    }

    List<Finding> findings() {
        List<Finding> all = new ArrayList<>();
        findings.forEach((finding, hosts) -> all.add(
                hosts.isEmpty()
                        ? finding
                        : new Finding(
                                finding.severity(),
                                "on " + Format.joinFirst(hosts, ", ") + ": " + finding.message(),
                                finding.fix())));
        return all;
    }
}
