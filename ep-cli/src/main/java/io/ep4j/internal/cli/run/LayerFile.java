package io.ep4j.internal.cli.run;

import io.ep4j.DataType;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.reference.ReferenceExperts;
import io.ep4j.internal.cli.tensor.HostTensor;
import io.ep4j.internal.cli.tensor.SafetensorsHeader;
import io.ep4j.internal.cli.tensor.SafetensorsReader;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.stream.Collectors;

/**
 * Reads the input file of {@code ep run}, and checks that its tensors fit each other. The library checks the expert
 * ids.
 */
final class LayerFile {
    private static final String SCALE = "experts.scale";
    private static final String GATE_UP = "experts.gate_up_proj";
    private static final String DOWN = "experts.down_proj";
    private static final List<DataType> FLOATS = List.of(DataType.BF16, DataType.FP16, DataType.FP32);
    private static final List<DataType> INTEGERS = List.of(DataType.INT32, DataType.INT64);
    private static final int MAX_COUNT = 1 << 16;

    /** In an expected shape, this matches any size of at least 1. */
    private static final long POSITIVE = -1;

    /** In an expected shape, this matches any size. */
    private static final long ANY = -2;

    private final SafetensorsReader file;
    private final Set<String> used = new HashSet<>();

    private LayerFile(SafetensorsReader file) {
        this.file = file;
    }

    static MoeLayer read(Path path) {
        try (SafetensorsReader file = SafetensorsReader.open(path)) {
            return new LayerFile(file).layer();
        }
    }

    private MoeLayer layer() {
        int ranks = count("ranks");
        int experts = count("experts");
        List<Inputs.RankInputs> parts = new ArrayList<>();
        List<DataType> types = FLOATS;
        long hidden = POSITIVE;
        long topK = POSITIVE;
        for (int rank = 0; rank < ranks; rank++) {
            String prefix = "rank" + rank + ".";
            HostTensor x = tensor(
                    prefix + "x", "[tokens, hidden], with one type and hidden size on all ranks", types, ANY, hidden);
            HostTensor ids = tensor(prefix + "topk_idx", "[tokens, topK]", INTEGERS, x.size(0), topK);
            HostTensor weights = tensor(prefix + "topk_weights", "[tokens, topK]", FLOATS, ids.shape());
            parts.add(new Inputs.RankInputs(x, null, ids, weights.to(DataType.FP32)));
            types = List.of(x.type());
            hidden = x.size(1);
            topK = ids.size(1);
        }
        MoeLayer layer = new MoeLayer(new Inputs.Stored(experts, parts), experts(experts, hidden));
        for (String name : file.header().entries().keySet()) {
            // Otherwise a misspelt expert tensor, or a wrong number of ranks, would silently run a different layer.
            if (!used.contains(name) && (name.startsWith("experts.") || name.matches("rank\\d+\\.x"))) {
                throw file.error("tensor '" + name + "' would be left out of a layer of " + ranks
                        + " ranks, whose experts are " + SCALE + ", or " + GATE_UP + " with " + DOWN
                        + "; remove or rename it, or correct the metadata");
            }
        }
        return layer;
    }

    private ReferenceExperts experts(int experts, long hidden) {
        if (file.has(GATE_UP) || file.has(DOWN)) {
            HostTensor down = tensor(DOWN, "[experts, hidden, inner]", FLOATS, experts, hidden, POSITIVE);
            return ReferenceExperts.gated(
                    tensor(GATE_UP, "[experts, 2 x inner, hidden]", FLOATS, experts, 2L * down.size(2), hidden), down);
        }
        return file.has(SCALE)
                ? ReferenceExperts.scaling(tensor(SCALE, "[experts]", FLOATS, experts))
                : ReferenceExperts.identity();
    }

    private int count(String key) {
        String text = file.header().metadata().get(key);
        int value = text != null && text.matches("[0-9]{1,9}") ? Integer.parseInt(text) : 0;
        if (value < 1 || value > MAX_COUNT) {
            throw file.error("its metadata '" + key + "' is " + (text == null ? "missing" : "'" + text + "'")
                    + "; set it to a number from 1 to " + MAX_COUNT);
        }
        return value;
    }

    /**
     * Reads a tensor that must have one of these types and this shape. {@code meaning} explains the shape in an error.
     */
    private HostTensor tensor(String name, String meaning, List<DataType> types, long... shape) {
        SafetensorsHeader.Entry entry = file.entry(name);
        boolean fits = entry.type().filter(types::contains).isPresent()
                && entry.shape().size() == shape.length;
        for (int i = 0; fits && i < shape.length; i++) {
            long size = entry.shape().get(i);
            fits = size <= Integer.MAX_VALUE
                    && (size == shape[i] || shape[i] == ANY || (shape[i] == POSITIVE && size > 0));
        }
        if (!fits) {
            String sizes = Arrays.stream(shape)
                    .mapToObj(size -> size == ANY ? "any" : size == POSITIVE ? "1 or more" : Long.toString(size))
                    .collect(Collectors.joining(", ", "[", "]"));
            String names = types.stream().map(DataType::name).collect(Collectors.joining(" or "));
            throw file.error(
                    "tensor '" + name + "' is " + entry + "; make it " + names + " " + sizes + ", for " + meaning);
        }
        used.add(name);
        return file.read(name);
    }
}
