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

    /** Whether the behaviour exists on a GPU alone. */
    boolean gpuOnly() default false;

    /** Whether the ranks share Java objects, such as a latch, so that the test skips in a job of processes. */
    boolean threadsOnly() default false;

    /** Whether the test takes gigabytes, and so runs once for each device and path, on at most two hosts of one rank. */
    boolean heavy() default false;

    /** Whether a heavy test's inboxes or staging take gigabytes too, so that the CPU runs those only where they fit. */
    boolean hugeRecords() default false;
}
