/**
 * Dispatch and combine: a lane's order of calls, the checks of their arguments, and the two protocols as sequences of
 * kernel phases. Start at {@link io.ep4j.internal.dispatch.ExpertLane}, and then {@link
 * io.ep4j.internal.dispatch.Schedule}. This package depends on the runtime package and what lies below it, and never on
 * a device or a backend.
 */
@NullMarked
package io.ep4j.internal.dispatch;

import org.jspecify.annotations.NullMarked;
