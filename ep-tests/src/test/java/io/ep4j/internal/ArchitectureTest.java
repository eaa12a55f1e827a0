package io.ep4j.internal;

import static com.tngtech.archunit.core.domain.JavaClass.Predicates.resideInAPackage;
import static com.tngtech.archunit.core.domain.JavaClass.Predicates.resideInAnyPackage;
import static com.tngtech.archunit.lang.conditions.ArchConditions.be;
import static com.tngtech.archunit.lang.syntax.ArchRuleDefinition.classes;
import static com.tngtech.archunit.lang.syntax.ArchRuleDefinition.noClasses;
import static com.tngtech.archunit.lang.syntax.ArchRuleDefinition.noMethods;
import static com.tngtech.archunit.library.dependencies.SlicesRuleDefinition.slices;
import static org.assertj.core.api.Assertions.assertThat;

import com.tngtech.archunit.base.DescribedPredicate;
import com.tngtech.archunit.core.domain.JavaClass;
import com.tngtech.archunit.core.domain.JavaClasses;
import com.tngtech.archunit.core.domain.JavaMember;
import com.tngtech.archunit.core.domain.JavaModifier;
import com.tngtech.archunit.core.importer.ClassFileImporter;
import com.tngtech.archunit.library.dependencies.SliceRule;
import io.ep4j.DlPack;
import io.ep4j.ExpertGroup;
import io.ep4j.ExpertPlacement;
import io.ep4j.GroupOptions;
import io.ep4j.Sizing;
import io.ep4j.Tensor;
import io.ep4j.internal.programs.JobSupport;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.NullMarked;
import org.junit.jupiter.api.Test;

/** Holds the modules and packages to their dependencies. */
class ArchitectureTest {
    private static final String[] PUBLIC = {"io.ep4j", "io.ep4j.spi", "io.ep4j.topology"};

    /** A module's classes, as Maven's folder or as a jar. */
    private static final Pattern MODULE = Pattern.compile("/(ep-[a-z-]+?)(/target/classes/|-\\d[^/]*\\.jar!)");

    /** What each module may use besides itself, the JDK and JSpecify: other modules, and libraries' packages. */
    private static final Map<String, List<String>> ALLOWED = Map.of(
            "ep-api",
            // JavaCPP is optional there, for Tensor.ofPointer.
            List.of("com.typesafe.config", "org.apache.commons.io", "org.bytedeco.javacpp"),
            "ep-core",
            List.of(
                    "ep-api",
                    "com.google.inject",
                    "com.google.common",
                    "jakarta.inject",
                    "com.typesafe.config",
                    "org.slf4j",
                    "org.apache.commons.io",
                    "org.bytedeco.javacpp"),
            "ep-native",
            List.of("ep-api", "ep-core", "com.typesafe.config", "org.slf4j", "org.bytedeco.javacpp"),
            "ep-backend-nvlink",
            List.of("ep-api", "com.typesafe.config"),
            "ep-backend-proxy",
            List.of("ep-api", "ep-core", "com.typesafe.config", "org.slf4j", "org.bytedeco.javacpp"),
            "ep-backend-rdma-ibgda",
            List.of("ep-api", "ep-core", "com.typesafe.config", "org.slf4j", "org.bytedeco.javacpp"),
            "ep-c",
            List.of("ep-api", "ep-core", "ep-native", "com.google.common", "com.typesafe.config", "org.slf4j"),
            "ep-cli",
            List.of("ep-api", "ep-core", "com.typesafe.config", "org.slf4j", "picocli", "com.fasterxml.jackson"));

    /**
     * The only dependencies that may close a cycle of packages. Every package uses the values and exceptions of {@code
     * io.ep4j}, and each of these classes of {@code io.ep4j} has a released method that needs one of those packages.
     */
    private static final List<ForcedCycle> FORCED_CYCLES = List.of(
            new ForcedCycle(ExpertGroup.class, "device", "io.ep4j.spi"),
            new ForcedCycle(ExpertGroup.class, "plan", "io.ep4j.topology"),
            new ForcedCycle(ExpertGroup.class, "open", "io.ep4j.internal.engine"),
            new ForcedCycle(GroupOptions.class, "withRendezvous", "io.ep4j.spi"),
            new ForcedCycle(Sizing.class, "of", "io.ep4j.topology"),
            new ForcedCycle(Sizing.class, "withOptions", "io.ep4j.internal.config"),
            new ForcedCycle(Sizing.class, "footprint", "io.ep4j.internal.layout"),
            new ForcedCycle(ExpertPlacement.class, "balanced", "io.ep4j.internal.placement"),
            new ForcedCycle(Tensor.class, "ofBuffer", "io.ep4j.internal.interop"),
            new ForcedCycle(DlPack.class, "export", "io.ep4j.internal.interop"),
            new ForcedCycle(DlPack.class, "close", "io.ep4j.internal.lifetime"));

    /** The packages of ep-core, from the top down. A package may use only those of its own layer and lower ones. */
    private static final List<List<String>> CORE_LAYERS = List.of(
            List.of("group"),
            List.of("preflight"),
            List.of("dispatch", "collectives", "channels"),
            List.of("runtime"),
            List.of("fault"),
            List.of("planner", "discovery", "cluster", "monitor"),
            List.of("rendezvous"),
            List.of("launch", "net", "natives", "concurrent"));

    private record ForcedCycle(Class<?> origin, String releasedMethod, String targetPackage) {}

    private static final JavaClasses ALL = new ClassFileImporter().importPackages("io.ep4j");
    private static final JavaClasses PRODUCT = ALL.that(DescribedPredicate.describe(
            "are in a module", type -> !moduleOf(type).isEmpty()));

    @Test
    void everyModuleHasARule() {
        assertThat(PRODUCT.stream().map(ArchitectureTest::moduleOf).distinct())
                .containsExactlyInAnyOrderElementsOf(ALLOWED.keySet());
    }

    @Test
    void modulesUseOnlyWhatTheyMay() {
        ALLOWED.forEach((module, allowed) -> classes()
                .that(inModule(module))
                .should()
                .onlyDependOnClassesThat(inModule(module)
                        .or(resideInAnyPackage("java..", "javax..", "jdk..", "com.sun..", "sun.misc", "org.jspecify.."))
                        .or(DescribedPredicate.describe(
                                "are in " + allowed,
                                (JavaClass type) -> allowed.contains(moduleOf(type.getBaseComponentType()))
                                        || allowed.stream().anyMatch(type.getPackageName()::startsWith))))
                .check(PRODUCT));
    }

    @Test
    void theApiHasNoNativeCode() {
        noMethods()
                .that()
                .areDeclaredInClassesThat(inModule("ep-api"))
                .should()
                .haveModifier(JavaModifier.NATIVE)
                .check(PRODUCT);
    }

    @Test
    void onlyThreePackagesArePublicAndAllAreInTheApi() {
        classes()
                .that()
                .resideOutsideOfPackage("io.ep4j.internal..")
                .should(be(inModule("ep-api").and(resideInAnyPackage(PUBLIC))))
                .check(PRODUCT);
    }

    @Test
    void publicSignaturesShowNeitherInternalsNorGuice() {
        DescribedPredicate<JavaClass> hidden = resideInAnyPackage("io.ep4j.internal..", "com.google..", "jakarta..");
        assertThat(PRODUCT.that(resideInAnyPackage(PUBLIC)).stream()
                        .filter(type -> type.getModifiers().contains(JavaModifier.PUBLIC))
                        .flatMap(type -> type.getMembers().stream())
                        .filter(member -> member.getModifiers().contains(JavaModifier.PUBLIC))
                        .filter(member ->
                                member.getAllInvolvedRawTypes().stream().anyMatch(hidden))
                        .map(JavaMember::getFullName))
                .isEmpty();
    }

    @Test
    void theApiOpensNoSocket() {
        noClasses()
                .that(inModule("ep-api"))
                .should()
                .accessClassesThat(resideInAnyPackage("java.net..", "javax.net..", "java.nio.channels.."))
                .check(PRODUCT);
    }

    @Test
    void packagesFormNoCycleButThoseThatReleasedMethodsForce() {
        freeOfCyclesWithout(FORCED_CYCLES).check(PRODUCT);
    }

    @Test
    void everyAllowedCycleExistsAndHasItsReleasedMethod() {
        for (ForcedCycle cycle : FORCED_CYCLES) {
            List<ForcedCycle> others =
                    FORCED_CYCLES.stream().filter(other -> !other.equals(cycle)).toList();
            assertThat(freeOfCyclesWithout(others).evaluate(PRODUCT).hasViolation())
                    .as("%s is still needed", cycle)
                    .isTrue();
            assertThat(cycle.origin().getMethods()).extracting("name").contains(cycle.releasedMethod());
        }
    }

    /** Each package of every module is a slice of its own. */
    private static SliceRule freeOfCyclesWithout(List<ForcedCycle> ignored) {
        SliceRule rule = slices().matching("io.(**)").should().beFreeOfCycles();
        for (ForcedCycle cycle : ignored) {
            rule = rule.ignoreDependency(
                    JavaClass.Predicates.belongToAnyOf(cycle.origin()), resideInAPackage(cycle.targetPackage()));
        }
        return rule;
    }

    @Test
    void theEnginesPackagesUseOnlyThoseBelowThem() {
        List<String> above = new ArrayList<>();
        for (List<String> layer : CORE_LAYERS) {
            String[] packages =
                    layer.stream().map(name -> "io.ep4j.internal." + name).toArray(String[]::new);
            noClasses()
                    .that()
                    .resideInAnyPackage(packages)
                    .should()
                    .dependOnClassesThat()
                    .resideInAnyPackage(above.toArray(String[]::new))
                    .check(PRODUCT);
            above.addAll(List.of(packages));
        }
        classes()
                .that(inModule("ep-core"))
                .should()
                .resideInAnyPackage(above.toArray(String[]::new))
                .check(PRODUCT);
    }

    @Test
    void everyPackageIsNullChecked() {
        assertThat(PRODUCT.stream()
                        .map(JavaClass::getPackage)
                        .filter(pack -> !pack.isAnnotatedWith(NullMarked.class))
                        .map(pack -> pack.getName())
                        .distinct())
                .isEmpty();
    }

    @Test
    void onlyTheCommandExitsOrPrints() {
        noClasses()
                .that(DescribedPredicate.not(inModule("ep-cli")))
                .and()
                .doNotHaveSimpleName("HeaderWriter")
                .should()
                .callMethod(System.class, "exit", int.class)
                .orShould()
                .callMethod(Runtime.class, "halt", int.class)
                .orShould()
                .accessField(System.class, "out")
                .orShould()
                .accessField(System.class, "err")
                .check(PRODUCT);
    }

    @Test
    void theReferenceAndTheContractSuiteKnowOnlyThePublicPackages() {
        String[] users = {"io.ep4j.internal.contract..", "io.ep4j.internal.cli.reference"};
        noClasses()
                .that()
                .resideInAnyPackage(users)
                .should()
                .dependOnClassesThat(resideInAPackage("io.ep4j.internal..")
                        .and(DescribedPredicate.not(resideInAnyPackage(users)
                                .or(resideInAPackage("io.ep4j.internal.cli.tensor"))
                                .or(JavaClass.Predicates.equivalentTo(JobSupport.class)))))
                .check(ALL);
    }

    private static DescribedPredicate<JavaClass> inModule(String module) {
        return DescribedPredicate.describe(
                "in " + module, type -> moduleOf(type.getBaseComponentType()).equals(module));
    }

    /** Returns the module that a class is shipped in, or nothing for a test or a library. */
    private static String moduleOf(JavaClass type) {
        Matcher matcher = MODULE.matcher(
                type.getSource().map(source -> source.getUri().toString()).orElse(""));
        return matcher.find() ? matcher.group(1) : "";
    }
}
