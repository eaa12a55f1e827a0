package io.ep4j.internal.contract.harness;

import io.ep4j.topology.DataPath;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;
import org.junit.jupiter.api.TestTemplate;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.extension.ExtendWith;

/**
 * Runs a test, which takes a {@link Target}, on each one-island target and on a sample
 * of the network targets.
 */
@Target(ElementType.METHOD)
@Retention(RetentionPolicy.RUNTIME)
@TestTemplate
@ExtendWith(TargetProvider.class)
@Timeout(value = 180, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
public @interface OnTargets {
    DataPath[] paths() default {DataPath.FULL, DataPath.PROXY, DataPath.LOW_LATENCY};

    /** Whether the test applies only to GPU targets. */
    boolean gpuOnly() default false;

    /** Whether the ranks share Java objects, such as a latch. Such a test is skipped in a job of processes. */
    boolean threadsOnly() default false;

    /**
     * Whether the test takes gigabytes of memory. Such a test runs once for each device and path, and between hosts
     * uses two ranks.
     */
    boolean heavy() default false;

    /**
     * Whether a heavy test's inboxes or staging also take gigabytes. On the CPU, paths that have them then run only on
     * a large machine.
     */
    boolean hugeRecords() default false;
}
