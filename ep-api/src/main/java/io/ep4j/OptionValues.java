package io.ep4j;

import java.lang.reflect.Field;
import java.util.LinkedHashMap;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * The fields of an immutable options object. A {@code with} method copies them, changes the copy, and wraps it in a new
 * options object, which never changes them again.
 *
 * @param <V> the subclass, whose fields are the options
 */
abstract class OptionValues<V> implements Cloneable {
    @SuppressWarnings("unchecked") // A clone has the class of its original.
    final V copy() {
        try {
            return (V) clone();
        } catch (CloneNotSupportedException e) {
            throw new AssertionError(e);
        }
    }

    /** Returns each option by its name, for {@code equals}, {@code hashCode} and {@code toString}. */
    final Map<String, @Nullable Object> byName() {
        Map<String, @Nullable Object> options = new LinkedHashMap<>();
        try {
            for (Field field : getClass().getDeclaredFields()) {
                options.put(field.getName(), field.get(this));
            }
        } catch (IllegalAccessException e) {
            throw new AssertionError(e);
        }
        return options;
    }
}
