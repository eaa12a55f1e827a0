package io.ep4j.spi;

/**
 * Whether a provider can run here.
 *
 * @param reason why the provider cannot run; empty if it can
 * @param fix what the user can do about it; empty if the provider can run
 */
public record Availability(boolean available, String reason, String fix) {
    public static Availability yes() {
        return new Availability(true, "", "");
    }

    public static Availability no(String reason, String fix) {
        return new Availability(false, reason, fix);
    }

    @Override
    public String toString() {
        return available ? "available" : reason + "; " + fix;
    }
}
