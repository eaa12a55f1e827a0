package io.ep4j.internal.cli.job;

import io.ep4j.Channel;
import io.ep4j.DataType;
import io.ep4j.ExpertGroup;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.tensor.HostTensor;
import io.ep4j.internal.cli.tensor.SafetensorsHeader;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.Consumer;
import java.util.function.Function;

/**
 * This process's one rank, in a job of several processes. It reaches the other ranks over the group's channels.
 *
 * <p>A rank sends tensors to rank 0 as a safetensors header followed by the data. The bytes travel in pieces that fit
 * the channel window, and the sender waits before each piece for rank 0's signal that the window is free.
 */
record ProcessJobRanks(ExpertGroup group, boolean isOneMachine) implements JobRanks {
    /** The size of one piece, and so the least size of the channel window. */
    static final int TRANSFER_BYTES = 4 << 20;

    @Override
    public List<ExpertGroup> ranks() {
        return List.of(group);
    }

    @Override
    public <T> List<T> map(Function<ExpertGroup, T> task) {
        return List.of(task.apply(group));
    }

    @Override
    public List<Map<String, HostTensor>> gather(Function<ExpertGroup, Map<String, HostTensor>> task) {
        Map<String, HostTensor> mine = task.apply(group);
        List<Map<String, HostTensor>> all = new ArrayList<>();
        if (hasRankZero()) {
            all.add(mine);
            for (int peer = 1; peer < group.ranks(); peer++) {
                all.add(receiveAll(group.channel(peer)));
            }
        } else {
            sendAll(group.channel(0), mine);
        }
        processBarrier();
        group.check();
        return all;
    }

    @Override
    public void processBarrier() {
        for (int distance = 1; distance < group.ranks(); distance++) {
            group.channel((group.rank() + distance) % group.ranks()).signal();
        }
        for (int distance = 1; distance < group.ranks(); distance++) {
            group.channel((group.rank() + distance) % group.ranks()).await();
        }
    }

    @Override
    public void close() {
        group.close();
    }

    private void sendAll(Channel rankZero, Map<String, HostTensor> tensors) {
        SafetensorsHeader header = SafetensorsHeader.of(Map.of(), tensors);
        HostTensor text = HostTensor.ofText(header.toJson());
        send(rankZero, HostTensor.ofLongs(text.elements()));
        send(rankZero, text);
        header.entries().keySet().forEach(name -> send(rankZero, Objects.requireNonNull(tensors.get(name))));
    }

    private Map<String, HostTensor> receiveAll(Channel peer) {
        long length = receive(peer, HostTensor.ofLongs(0)).getLong(0);
        String text = receive(peer, HostTensor.zeros(DataType.UINT8, length)).text();
        Map<String, HostTensor> tensors = new LinkedHashMap<>();
        SafetensorsHeader.parse(text)
                .entries()
                .forEach((name, entry) -> tensors.put(name, receive(peer, entry.allocate())));
        return tensors;
    }

    private void send(Channel rankZero, HostTensor tensor) {
        forEachPiece(tensor, piece -> {
            rankZero.await();
            rankZero.flush();
            group.check();
            group.copy(piece, group.window().slice(0, piece.size(0)));
            rankZero.putWithSignal(0, 0, piece.size(0));
        });
    }

    private HostTensor receive(Channel peer, HostTensor tensor) {
        forEachPiece(tensor, piece -> {
            peer.signal();
            peer.await();
            group.check();
            group.copy(group.window().slice(0, piece.size(0)), piece);
        });
        return tensor;
    }

    private static void forEachPiece(HostTensor tensor, Consumer<Tensor> action) {
        ByteBuffer bytes = tensor.bytes();
        Tensor whole = Tensor.ofBuffer(bytes, DataType.UINT8, bytes.remaining());
        for (long start = 0; start < whole.size(0); start += TRANSFER_BYTES) {
            action.accept(whole.slice(start, Math.min(start + TRANSFER_BYTES, whole.size(0))));
        }
    }
}
