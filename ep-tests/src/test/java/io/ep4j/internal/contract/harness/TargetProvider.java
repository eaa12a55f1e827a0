package io.ep4j.internal.contract.harness;

import static org.junit.jupiter.api.Assumptions.assumeFalse;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import com.sun.management.OperatingSystemMXBean;
import io.ep4j.spi.Availability;
import io.ep4j.topology.DataPath;
import java.lang.management.ManagementFactory;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.stream.Stream;
import org.junit.jupiter.api.extension.AfterTestExecutionCallback;
import org.junit.jupiter.api.extension.BeforeTestExecutionCallback;
import org.junit.jupiter.api.extension.ConditionEvaluationResult;
import org.junit.jupiter.api.extension.ExecutionCondition;
import org.junit.jupiter.api.extension.Extension;
import org.junit.jupiter.api.extension.ExtensionContext;
import org.junit.jupiter.api.extension.InvocationInterceptor;
import org.junit.jupiter.api.extension.ParameterContext;
import org.junit.jupiter.api.extension.ParameterResolver;
import org.junit.jupiter.api.extension.ReflectiveInvocationContext;
import org.junit.jupiter.api.extension.TestTemplateInvocationContext;
import org.junit.jupiter.api.extension.TestTemplateInvocationContextProvider;

/** Carries out {@link OnTargets}. */
final class TargetProvider implements TestTemplateInvocationContextProvider {
    /** A test that fails after this long has waited for a timeout. */
    private static final long HANG_NANOS = 2_500_000_000L;

    private static final AtomicInteger GPU_HANGS = new AtomicInteger();

    @Override
    public boolean supportsTestTemplate(ExtensionContext context) {
        return true;
    }

    @Override
    public boolean mayReturnZeroTestTemplateInvocationContexts(ExtensionContext context) {
        return true;
    }

    @Override
    public Stream<TestTemplateInvocationContext> provideTestTemplateInvocationContexts(ExtensionContext context) {
        OnTargets wanted = context.getRequiredTestMethod().getAnnotation(OnTargets.class);
        String test = context.getRequiredTestMethod().getName();
        List<DataPath> paths = List.of(wanted.paths());
        // A job lists the tests of one island too, to show that it skips them.
        Predicate<Target> suits = target -> (paths.contains(target.protocolPath())
                        || (SuiteJob.isEnabled()
                                && target.protocolPath() == DataPath.PROXY
                                && paths.contains(DataPath.FULL)))
                && (target.isGpu() || !wanted.gpuOnly());
        Function<Target, ?> kind = target -> List.of(target.isGpu(), target.path());
        List<Target> runnable = Targets.runnable().stream().filter(suits).toList();
        if (SuiteJob.isEnabled() && Targets.runnable().isEmpty()) {
            throw new IllegalStateException("none of the job's targets can run here: "
                    + Targets.chosen().get(0).testDevice().availability());
        }
        List<Target> targets = new ArrayList<>();
        // These are listed even where they cannot run, so that each test shows what it skipped, and why.
        Targets.chosen().stream()
                .filter(suits.and(Target::isOneIsland))
                .filter(target -> !wanted.heavy() || !runnable.contains(target))
                .forEach(targets::add);
        if (wanted.heavy()) {
            Predicate<Target> small = target -> target.protocolPath() == DataPath.PROXY
                    ? (target.ranks() == 2 || SuiteJob.isEnabled()) && !target.tinyQueues()
                    : target.isOneIsland();
            Predicate<Target> fits = target ->
                    !wanted.hugeRecords() || target.isGpu() || target.path() == DataPath.FULL || hasRoomForRecords();
            targets.addAll(
                    Targets.sample(runnable.stream().filter(small.and(fits)).toList(), test, 1, kind));
        } else {
            List<Target> network =
                    runnable.stream().filter(target -> !target.isOneIsland()).toList();
            targets.addAll(Targets.sample(network, test, Targets.sampleSize(), kind));
        }
        return targets.stream().map(TargetInvocation::new);
    }

    /** One test on one target. It skips GPU tests once a few have hung, so that one fault cannot use up the GPU's time. */
    private static final class TargetInvocation
            implements TestTemplateInvocationContext,
                    ExecutionCondition,
                    ParameterResolver,
                    InvocationInterceptor,
                    BeforeTestExecutionCallback,
                    AfterTestExecutionCallback {
        private final Target target;
        private long start;

        TargetInvocation(Target target) {
            this.target = target;
        }

        @Override
        public String getDisplayName(int index) {
            return target.toString();
        }

        @Override
        public List<Extension> getAdditionalExtensions() {
            return List.of(this);
        }

        @Override
        public ConditionEvaluationResult evaluateExecutionCondition(ExtensionContext context) {
            Availability availability = target.testDevice().availability();
            if (!availability.available()) {
                return ConditionEvaluationResult.disabled(availability.toString());
            }

            if (target.isGpu() && GPU_HANGS.get() >= Integer.getInteger("contract.max-hangs", 4)) {
                return ConditionEvaluationResult.disabled(
                        GPU_HANGS + " GPU tests have hung; mend those, or raise contract.max-hangs");
            }
            return ConditionEvaluationResult.enabled("it can run here");
        }

        @Override
        public boolean supportsParameter(ParameterContext parameter, ExtensionContext context) {
            return parameter.getParameter().getType() == Target.class;
        }

        @Override
        public Object resolveParameter(ParameterContext parameter, ExtensionContext context) {
            return target;
        }

        @Override
        public void interceptTestTemplateMethod(
                Invocation<Void> test, ReflectiveInvocationContext<Method> call, ExtensionContext context)
                throws Throwable {
            Method method = context.getRequiredTestMethod();
            OnTargets wanted = method.getAnnotation(OnTargets.class);
            boolean ran = SuiteJob.run(
                    method.getDeclaringClass().getSimpleName() + "." + method.getName() + " on " + target, () -> {
                        assumeFalse(
                                SuiteJob.isEnabled() && wanted.threadsOnly(),
                                "its ranks must be threads of one process");
                        assumeTrue(
                                List.of(wanted.paths()).contains(target.protocolPath()),
                                "it needs a job of one island");
                        test.proceed();
                    });
            assumeTrue(ran, "an earlier start of the job ran it");
        }

        @Override
        public void beforeTestExecution(ExtensionContext context) {
            start = System.nanoTime();
        }

        @Override
        public void afterTestExecution(ExtensionContext context) {
            context.getExecutionException().ifPresent(failure -> {
                // Maven's report numbers a test's runs and does not name them.
                failure.addSuppressed(new AssertionError("on target " + target));
                // The ranks of a job would not agree on the count.
                if (target.isGpu() && !SuiteJob.isEnabled() && System.nanoTime() - start > HANG_NANOS) {
                    GPU_HANGS.incrementAndGet();
                }
            });
        }
    }

    /** With inboxes or staging, two CPU ranks of such a test take up to 24 GiB, and all of it at once. */
    private static boolean hasRoomForRecords() {
        return ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class).getTotalMemorySize() >= 40L << 30;
    }
}
