package io.ep4j.internal.cli.tensor;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.core.StreamReadConstraints;
import com.fasterxml.jackson.core.exc.StreamConstraintsException;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import io.ep4j.DataType;
import io.ep4j.internal.cli.common.BadInputException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;

/**
 * The JSON at the start of a safetensors file: what each tensor is, and where its bytes are.
 *
 * @param entries the tensors by name, in the order of their bytes
 */
public record SafetensorsHeader(Map<String, String> metadata, Map<String, Entry> entries) {
    private static final String METADATA = "__metadata__";
    private static final int MAX_DIMENSIONS = 32;

    /**
     * Limits the parser's memory: a JSON token of one byte can take a hundred bytes once parsed. A tensor needs about
     * 14 tokens.
     */
    private static final int MAX_JSON_TOKENS = 1 << 21;

    private static final ObjectMapper JSON = new ObjectMapper(JsonFactory.builder()
                    .streamReadConstraints(StreamReadConstraints.builder()
                            .maxTokenCount(MAX_JSON_TOKENS)
                            .build())
                    .build())
            .enable(JsonParser.Feature.STRICT_DUPLICATE_DETECTION)
            .enable(DeserializationFeature.FAIL_ON_TRAILING_TOKENS);

    /**
     * One tensor's type, shape and position in the file.
     *
     * @param dtype the format's name for the type, which may be a type that ep4j does not have
     * @param begin the offset of the tensor's first byte from the end of the header
     */
    public record Entry(String dtype, List<Long> shape, long begin, long end) {
        /** Returns the type, if ep4j has it. */
        public Optional<DataType> type() {
            return Arrays.stream(DataType.values())
                    .filter(type -> dtypeOf(type).equals(dtype))
                    .findFirst();
        }

        /** Returns a zeroed tensor of this shape and type. The type must be one that ep4j has. */
        public HostTensor allocate() {
            return HostTensor.zeros(
                    type().orElseThrow(), shape.stream().mapToLong(size -> size).toArray());
        }

        @Override
        public String toString() {
            return dtype + " " + shape;
        }
    }

    /** Lays tensors out with no gaps, the widest types first so that each is aligned. */
    public static SafetensorsHeader of(Map<String, String> metadata, Map<String, HostTensor> tensors) {
        List<Map.Entry<String, HostTensor>> ordered = new ArrayList<>(tensors.entrySet());
        ordered.sort(Comparator.comparingInt(named -> -named.getValue().type().bytes()));
        Map<String, Entry> entries = new LinkedHashMap<>();
        long offset = 0;
        for (Map.Entry<String, HostTensor> named : ordered) {
            HostTensor tensor = named.getValue();
            List<Long> shape = Arrays.stream(tensor.shape()).boxed().toList();
            long end = offset + tensor.bytes().remaining();
            entries.put(named.getKey(), new Entry(dtypeOf(tensor.type()), shape, offset, end));
            offset = end;
        }
        return new SafetensorsHeader(metadata, entries);
    }

    /**
     * Parses a header, and checks that its tensors follow each other with no gap or overlap.
     *
     * @throws BadInputException with a message that the caller should prefix with the file's name
     */
    public static SafetensorsHeader parse(String text) {
        JsonNode root;
        try {
            root = JSON.readTree(text);
        } catch (StreamConstraintsException e) {
            throw new BadInputException("its header is not JSON of a size that ep reads: " + e.getOriginalMessage(), e);
        } catch (JsonProcessingException e) {
            throw new BadInputException("its header is not JSON: " + e.getOriginalMessage(), e);
        }
        require(root.isObject(), "its header is not a JSON object");
        Map<String, String> metadata = new LinkedHashMap<>();
        List<Map.Entry<String, Entry>> found = new ArrayList<>();
        for (Map.Entry<String, JsonNode> field : root.properties()) {
            if (field.getKey().equals(METADATA)) {
                for (Map.Entry<String, JsonNode> item : field.getValue().properties()) {
                    require(item.getValue().isTextual(), "its metadata '" + item.getKey() + "' is not a string");
                    metadata.put(item.getKey(), item.getValue().textValue());
                }
            } else {
                found.add(Map.entry(field.getKey(), parseEntry(field.getKey(), field.getValue())));
            }
        }
        found.sort(Map.Entry.comparingByValue(
                Comparator.comparingLong(Entry::begin).thenComparingLong(Entry::end)));
        Map<String, Entry> entries = new LinkedHashMap<>();
        long offset = 0;
        for (Map.Entry<String, Entry> named : found) {
            require(
                    named.getValue().begin() == offset,
                    "tensor '" + named.getKey() + "' starts at offset "
                            + named.getValue().begin() + ", but the data before it ends at " + offset);
            offset = named.getValue().end();
            entries.put(named.getKey(), named.getValue());
        }
        return new SafetensorsHeader(metadata, entries);
    }

    /** Returns the bytes of all tensors. */
    public long dataBytes() {
        return entries.values().stream().mapToLong(Entry::end).max().orElse(0);
    }

    public String toJson() {
        ObjectNode root = JSON.createObjectNode();
        metadata.forEach(root.putObject(METADATA)::put);
        entries.forEach((name, entry) -> {
            ObjectNode node = root.putObject(name).put("dtype", entry.dtype());
            entry.shape().forEach(node.putArray("shape")::add);
            node.putArray("data_offsets").add(entry.begin()).add(entry.end());
        });
        return root.toString();
    }

    private static Entry parseEntry(String name, JsonNode node) {
        String tensor = "tensor '" + name + "'";
        require(node.path("dtype").isTextual(), tensor + " has no dtype");
        List<Long> shape = sizes(node.path("shape"), tensor + " needs a shape");
        List<Long> offsets = sizes(node.path("data_offsets"), tensor + " needs data_offsets");
        require(
                offsets.size() == 2 && offsets.get(0) <= offsets.get(1),
                tensor + " has data_offsets " + offsets + ", which are not a start and an end");
        Entry entry = new Entry(node.path("dtype").textValue(), shape, offsets.get(0), offsets.get(1));
        entry.type().ifPresent(type -> {
            // A double is exact up to 8 PiB, and unlike a long it cannot overflow to a small size.
            double bytes = shape.stream().mapToDouble(size -> size).reduce(type.bytes(), (a, b) -> a * b);
            long stored = entry.end() - entry.begin();
            require(
                    bytes == (double) stored,
                    tensor + " is " + entry + ", which does not fit its " + stored + " bytes");
        });
        return entry;
    }

    private static List<Long> sizes(JsonNode node, String need) {
        String message = need + " of whole numbers, none negative";
        require(node.isArray(), message);
        require(node.size() <= MAX_DIMENSIONS, need + " of at most " + MAX_DIMENSIONS + " numbers");
        List<Long> values = new ArrayList<>();
        for (JsonNode item : node) {
            require(item.isIntegralNumber() && item.canConvertToLong() && item.longValue() >= 0, message);
            values.add(item.longValue());
        }
        return List.copyOf(values);
    }

    private static void require(boolean holds, String cause) {
        if (!holds) {
            throw new BadInputException(cause);
        }
    }

    private static String dtypeOf(DataType type) {
        return switch (type) {
            case BF16 -> "BF16";
            case FP16 -> "F16";
            case FP32 -> "F32";
            case FP8_E4M3 -> "F8_E4M3";
            case INT32 -> "I32";
            case INT64 -> "I64";
            case UINT8 -> "U8";
        };
    }
}
