package io.ep4j.internal.group;

import io.ep4j.ExpertGroup;
import io.ep4j.GroupOptions;
import io.ep4j.GroupSpec;
import io.ep4j.LocalGroup;

/** Opens groups. */
@SuppressWarnings("DoNotCallSuggester")
public final class Groups {
    private Groups() {}

    public static ExpertGroup open(GroupSpec spec, GroupOptions options) {
        throw new UnsupportedOperationException("groups cannot open yet");
    }

    public static LocalGroup openLocal(GroupSpec spec, int ranks, GroupOptions options) {
        throw new UnsupportedOperationException("groups cannot open yet");
    }
}
