package io.ep4j.internal.natives;

import io.ep4j.spi.Availability;
import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.commons.io.FileUtils;
import org.bytedeco.javacpp.Loader;
import org.slf4j.LoggerFactory;

/** Loads the JNI libraries that travel in the jars. JavaCPP unpacks them, by default into the user's home. */
public final class NativeLibraries {
    private static final String CACHE = "org.bytedeco.javacpp.cachedir";
    private static final String USE_CACHE = "org.bytedeco.javacpp.cacheLibraries";

    /**
     * The system's message for each library that failed to load. A class whose initializer has failed does not repeat
     * its cause.
     */
    private static final Map<Class<?>, String> FAILURES = new ConcurrentHashMap<>();

    static {
        if (System.getProperty(CACHE) == null
                && System.getProperty("org.bytedeco.javacpp.cacheDir") == null
                && !"false".equals(System.getProperty(USE_CACHE))
                && !prepareHome()) {
            unpackPrivately();
        }
    }

    private NativeLibraries() {}

    /** Returns whether the build made a class's library for this kind of machine. */
    public static boolean isBuilt(Class<?> bindings) {
        return bindings.getResource(Loader.getPlatform() + "/libjni" + bindings.getSimpleName() + ".so") != null;
    }

    /** Loads a class's library, or throws {@link UnsatisfiedLinkError} with the system's reason. */
    public static void load(Class<?> bindings) {
        try {
            Loader.load(bindings);
        } catch (UnsatisfiedLinkError e) {
            Throwable first = e;
            while (first.getCause() != null) {
                first = first.getCause();
            }
            String reason = isBuilt(bindings)
                    ? String.valueOf(first.getMessage())
                    : "the jar has none for " + Loader.getPlatform();
            FAILURES.put(bindings, reason);
            throw (UnsatisfiedLinkError) new UnsatisfiedLinkError(reason).initCause(e);
        }
    }

    /** Says why a use of a class's library threw, and what to do about it. */
    public static Availability failure(Class<?> bindings, LinkageError error) {
        return Availability.no(
                "libjni" + bindings.getSimpleName() + ".so does not load: "
                        + FAILURES.getOrDefault(bindings, error.toString()),
                "build ep4j on this kind of machine, or set -D" + CACHE
                        + " to a writable folder that is not mounted noexec");
    }

    /**
     * Creates JavaCPP's cache folder in the user's home, and returns whether it can be used. JavaCPP's own choice has
     * two faults. For a user without a home, it creates a folder named "?". If creating the folder fails, or races with
     * another rank, it trusts a folder in /tmp that anyone can create.
     */
    private static boolean prepareHome() {
        File cache = new File(System.getProperty("user.home"), ".javacpp/cache");
        try {
            return cache.isAbsolute()
                    && new File(System.getProperty("user.home")).isDirectory()
                    && Files.isWritable(Files.createDirectories(cache.toPath()));
        } catch (IOException e) {
            return false;
        }
    }

    private static void unpackPrivately() {
        try {
            File folder = Files.createTempDirectory("ep4j-").toFile();
            System.setProperty(CACHE, folder.getPath());
            Runtime.getRuntime().addShutdownHook(new Thread(() -> FileUtils.deleteQuietly(folder)));
        } catch (IOException | IllegalStateException e) {
            // Only libraries that are unpacked already, as a bundle's are, can load now.
            System.setProperty(USE_CACHE, "false");
            LoggerFactory.getLogger(NativeLibraries.class).debug("No temporary folder for native libraries", e);
        }
    }
}
