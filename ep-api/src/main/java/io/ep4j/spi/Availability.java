package io.ep4j.spi;

/** Whether a provider can run here and, if not, why and what to do about it. */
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
