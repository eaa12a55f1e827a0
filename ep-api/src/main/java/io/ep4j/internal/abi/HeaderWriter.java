package io.ep4j.internal.abi;

import io.ep4j.DataType;
import io.ep4j.Layout;
import io.ep4j.ScaleFormat;
import java.lang.reflect.Modifier;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.stream.Collectors;

/** Prints this package as the C++ header that the kernels include. The native build runs it. */
public final class HeaderWriter {
    private final StringBuilder out = new StringBuilder();

    private HeaderWriter() {}

    public static void main(String[] arguments) throws IllegalAccessException {
        System.out.print(new HeaderWriter().header());
    }

    private String header() throws IllegalAccessException {
        out.append("// Generated from io.ep4j.internal.abi, where the members are described.\n");
        out.append("#pragma once\n#include <cstdint>\n\nnamespace ep {\n");
        for (Class<?> holder :
                List.of(KernelSizes.class, PutField.class, ErrorField.class, StatusField.class, RoundField.class)) {
            constants(holder);
        }
        List.of(
                        DataType.class,
                        Layout.class,
                        ScaleFormat.class,
                        Kernel.class,
                        Phase.class,
                        ErrorCode.class,
                        CallKind.class,
                        WaitKind.class,
                        MoveField.MoveSource.class,
                        MoveField.MoveTarget.class)
                .forEach(this::enumeration);
        struct("Put", "", PutField.values(), "");
        struct("Peer", "", PeerField.values(), "");
        struct("Link", "", LinkField.values(), "");
        struct("RoundPeer", "", RoundPeerField.values(), "");
        struct("ErrorReport", "", ErrorField.values(), "  char text[kTextBytes];\n");
        struct("Status", "", StatusField.values(), "  ErrorReport failure;\n  ErrorReport rejected[kRejectionRing];\n");
        struct("KernelArgs", "", StepField.values(), "  ErrorReport host_error;\n");
        struct("Move", "", MoveField.values(), "");
        struct("RoundArgs", "  KernelArgs args;\n", RoundField.values(), "  Move moves[kMaxMoves];\n");
        return out.append("}  // namespace ep\n").toString();
    }

    private void constants(Class<?> holder) throws IllegalAccessException {
        for (java.lang.reflect.Field field : holder.getFields()) {
            if (field.getType() == int.class && Modifier.isStatic(field.getModifiers())) {
                out.append("constexpr int " + constantName(field.getName()) + " = " + field.getInt(null) + ";\n");
            }
        }
    }

    private void enumeration(Class<? extends Enum<?>> type) {
        String values = Arrays.stream(type.getEnumConstants())
                .map(value -> constantName(value.name()))
                .collect(Collectors.joining(", "));
        out.append("enum class " + type.getSimpleName() + " : int32_t { " + values + " };\n");
    }

    private void struct(String name, String head, Field[] fields, String tail) {
        out.append("struct " + name + " {\n" + head);
        for (Field field : fields) {
            out.append("  alignas(8) " + field.nativeType() + " " + field.name().toLowerCase(Locale.ROOT) + ";\n");
        }
        out.append(tail).append("};\n");
    }

    private static String constantName(String javaName) {
        return Arrays.stream(javaName.split("_"))
                .map(word -> word.charAt(0) + word.substring(1).toLowerCase(Locale.ROOT))
                .collect(Collectors.joining("", "k", ""));
    }
}
