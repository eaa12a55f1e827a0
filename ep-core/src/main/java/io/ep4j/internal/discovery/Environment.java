package io.ep4j.internal.discovery;

import com.typesafe.config.Config;
import io.ep4j.BadConfigException;
import io.ep4j.DeviceId;
import io.ep4j.SetupException;
import io.ep4j.internal.cluster.AvailableProviders;
import io.ep4j.internal.cluster.AvailableProviders.Offer;
import io.ep4j.internal.cluster.Host;
import io.ep4j.internal.config.Settings;
import io.ep4j.internal.text.Format;
import io.ep4j.spi.Availability;
import io.ep4j.spi.Backend;
import io.ep4j.spi.DeviceProvider;
import io.ep4j.spi.TransportProvider;
import io.ep4j.topology.Finding;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.ServiceConfigurationError;
import java.util.ServiceLoader;
import java.util.UUID;
import java.util.function.Consumer;

/**
 * Everything outside ep4j that a rank's set-up looks at, so that tests can stand in for a cluster.
 *
 * @param processId what tells this JVM from every other
 */
public record Environment(
        HostScanner scanner,
        Map<String, String> variables,
        String processId,
        List<DeviceProvider> devices,
        List<Backend> backends,
        List<TransportProvider> transports) {
    private static final String PROCESS = UUID.randomUUID().toString();
    private static final String CPU = DeviceId.CPU.kind();

    /** Returns the real ones. */
    public static Environment current() {
        return new Environment(
                new HostScanner(Path.of("/")),
                System.getenv(),
                PROCESS,
                load(DeviceProvider.class),
                load(Backend.class),
                load(TransportProvider.class));
    }

    private static <T> List<T> load(Class<T> service) {
        try {
            return ServiceLoader.load(service, service.getClassLoader()).stream()
                    .map(ServiceLoader.Provider::get)
                    .toList();
        } catch (ServiceConfigurationError e) {
            throw new SetupException(Format.messageOf(e) + "; mend or remove the jar that declares it", e);
        }
    }

    /** Returns the provider that the key {@code device} selects, and reports any GPUs that {@code auto} passes over. */
    public DeviceProvider selectDevice(Config config, Consumer<Finding> findings) {
        String name = config.getString("device");
        if (name.equals("auto")) {
            for (DeviceProvider provider : devices) {
                if (!provider.name().equals(CPU) && provider.count() > 0) {
                    Availability probe = provider.probe();
                    if (probe.available()) {
                        return provider;
                    }
                    findings.accept(Finding.warning(
                            "running on the CPU, passing over "
                                    + Format.count(provider.count(), provider.name() + " GPU") + ": " + probe.reason(),
                            probe.fix() + ", or set device = cpu"));
                }
            }
        }
        DeviceProvider provider = named(name.equals("auto") ? CPU : name, config);
        Availability probe = provider.probe();
        if (!probe.available()) {
            throw new SetupException("device " + provider.name() + " is unavailable: " + probe);
        }
        return provider;
    }

    private DeviceProvider named(String name, Config config) {
        List<String> names = new ArrayList<>(List.of("auto"));
        for (DeviceProvider provider : devices) {
            if (provider.name().equals(name)) {
                return provider;
            }
            names.add(provider.name());
        }
        if (name.equals(CPU) || name.equals("cuda")) {
            throw new SetupException("no " + name + " device is on the class path; add ep-native to it");
        }
        throw new BadConfigException(Settings.source(config, "device") + ": device is '" + name + "'; set it to one of "
                + String.join(", ", names));
    }

    /** Probes the backends, and the transports that the planner could choose: a probe may load a large library. */
    public AvailableProviders probeProviders(Config config, Host host) {
        String asked = config.getString("proxy.transport");
        List<Offer> found = new ArrayList<>();
        for (TransportProvider transport : transports) {
            String name = transport.name();
            boolean candidate = asked.equals("auto")
                    ? name.matches("shm|tcp")
                            || (name.equals("ucx") && !host.ports().isEmpty())
                    : name.equals(asked);
            found.add(new Offer(name, candidate ? transport.probe() : Availability.no("not probed", "ask for it")));
        }
        return new AvailableProviders(
                backends.stream()
                        .map(backend -> new Offer(backend.name(), backend.probe(config)))
                        .toList(),
                found);
    }
}
