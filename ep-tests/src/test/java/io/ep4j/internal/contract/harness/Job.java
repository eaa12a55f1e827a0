package io.ep4j.internal.contract.harness;

import io.ep4j.DataType;
import io.ep4j.ExpertGroup;
import io.ep4j.GroupOptions;
import io.ep4j.GroupSpec;
import io.ep4j.LocalGroup;
import io.ep4j.Tensor;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.AbstractList;
import java.util.Arrays;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.IntFunction;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;
import org.opentest4j.TestAbortedException;

/**
 * The suite as one rank of a job of processes, all of which run the same tests. They meet around each task, over a CPU
 * group of their own, so a test has one outcome on all. A test that needs another rank's objects skips.
 */
final class Job {
    private static final int NOTE_BYTES = 2048;

    /** A note starts with one of these: a task's result, or else how the rank has left the test. */
    private static final char TEXT = 't';

    private static final char NUMBER = 'n';
    private static final char OBJECT = 'o';
    private static final char PASSED = 'P';
    private static final char SKIPPED = 'S';
    private static final char FAILED = 'F';

    private static @Nullable Job joined;

    private final ExpertGroup control = ExpertGroup.open(
            GroupSpec.builder().experts(1).topK(1).hidden(1).maxTokens(1).build(),
            GroupOptions.defaults()
                    .withName("contract")
                    .with("device", "cpu")
                    .with("path", "proxy")
                    .with("network.backend", "proxy")
                    .with("proxy.transport", "tcp")
                    .with("proxy.poll-time", "1ms")
                    .with("timeout", "3m"));
    private final Set<ExpertGroup> open = ConcurrentHashMap.newKeySet();
    private int groups;

    private Job() {}

    /** Returns the ranks of each of the job's hosts; empty if this JVM runs the suite alone. */
    static List<Integer> hosts() {
        String hosts = System.getProperty("contract.job", "");
        if (!hosts.matches("|[1-9]\\d{0,3}(\\+[1-9]\\d{0,3})+")) {
            throw new IllegalArgumentException("contract.job is '" + hosts + "'; give each host's ranks, as in 8+8");
        }
        return hosts.isEmpty()
                ? List.of()
                : Arrays.stream(hosts.split("\\+")).map(Integer::valueOf).toList();
    }

    static boolean isOn() {
        return !hosts().isEmpty();
    }

    static synchronized Job join() {
        if (joined == null) {
            joined = new Job();
        }
        return joined;
    }

    LocalGroup open(Target target, GroupSpec spec, int ranks, GroupOptions options) {
        if (ranks != control.ranks()) {
            throw new TestAbortedException("it needs " + ranks + " ranks, and the job has " + control.ranks());
        }
        if (target.isIbgda() && !open.isEmpty()) {
            throw new TestAbortedException("it needs two groups at once, and NVSHMEM serves one");
        }
        meet(OBJECT + "");
        ExpertGroup group = ExpertGroup.open(spec, options.withName("test-" + groups++));
        open.add(group);
        return new Rank(group);
    }

    /** Waits until every rank has left the test, and throws if one did worse than this. */
    void leaveTest(@Nullable Throwable outcome) {
        String note = outcome == null
                ? PASSED + ""
                : (outcome instanceof TestAbortedException ? SKIPPED : FAILED) + String.valueOf(outcome.getMessage());
        List<String> notes = gather(note);
        while (!notes.stream().allMatch(Job::hasLeft)) {
            notes = gather(note);
        }
        // What a test has left open must not make the next ones skip.
        List<ExpertGroup> left = List.copyOf(open);
        open.clear();
        left.forEach(ExpertGroup::close);
        if (note.charAt(0) != FAILED) {
            follow(notes);
        }
    }

    private List<String> meet(String note) {
        List<String> notes = gather(note);
        follow(notes);
        if (notes.stream().anyMatch(Job::hasLeft)) {
            throw new AssertionError("a rank has ended the test early");
        }
        return notes;
    }

    private static boolean hasLeft(String note) {
        return Character.isUpperCase(note.charAt(0));
    }

    private static void follow(List<String> notes) {
        for (int rank = 0; rank < notes.size(); rank++) {
            if (notes.get(rank).charAt(0) == FAILED) {
                throw new AssertionError(
                        "on rank " + rank + ": " + notes.get(rank).substring(1));
            }
        }
        for (String note : notes) {
            if (note.charAt(0) == SKIPPED) {
                throw new TestAbortedException(note.substring(1));
            }
        }
    }

    private synchronized List<String> gather(String note) {
        byte[] text = note.getBytes(StandardCharsets.UTF_8);
        ByteBuffer mine = ByteBuffer.allocateDirect(NOTE_BYTES).put(0, text, 0, Math.min(text.length, NOTE_BYTES));
        ByteBuffer all = ByteBuffer.allocateDirect(NOTE_BYTES * control.ranks());
        control.collectives()
                .allGather(
                        Tensor.ofBuffer(mine, DataType.UINT8, mine.capacity()),
                        Tensor.ofBuffer(all, DataType.UINT8, all.capacity()));
        return IntStream.range(0, control.ranks())
                .mapToObj(rank -> StandardCharsets.UTF_8
                        .decode(all.slice(rank * NOTE_BYTES, NOTE_BYTES))
                        .toString()
                        .replace("\0", ""))
                .toList();
    }

    /** This process's rank, standing for the whole group. */
    private final class Rank implements LocalGroup {
        private final ExpertGroup group;

        Rank(ExpertGroup group) {
            this.group = group;
        }

        @Override
        public List<ExpertGroup> ranks() {
            return new Results<>(group, rank -> OBJECT + "");
        }

        @Override
        public <T> List<T> map(Function<ExpertGroup, T> task) {
            meet(OBJECT + "");
            T mine = task.apply(group);
            List<String> notes = meet(
                    mine instanceof String
                            ? TEXT + "" + mine
                            : mine instanceof Long ? NUMBER + "" + mine : OBJECT + "");
            return new Results<>(mine, notes::get);
        }

        @Override
        public void close() {
            open.remove(group);
            group.close();
        }
    }

    /** A value for each rank: this one's, and the others' where they are texts or numbers. */
    private final class Results<T> extends AbstractList<T> {
        private final T mine;
        private final IntFunction<String> notes;

        Results(T mine, IntFunction<String> notes) {
            this.mine = mine;
            this.notes = notes;
        }

        @Override
        @SuppressWarnings("unchecked") // Every rank ran the same task.
        public T get(int rank) {
            String note = notes.apply(rank);
            if (rank == control.rank()) {
                return mine;
            } else if (note.charAt(0) == OBJECT) {
                throw new TestAbortedException("it looks at rank " + rank + "'s objects from another rank's process");
            }
            return (T) (note.charAt(0) == TEXT ? note.substring(1) : Long.valueOf(note.substring(1)));
        }

        /** Each process sees to its own. */
        @Override
        public void forEach(Consumer<? super T> action) {
            action.accept(mine);
        }

        @Override
        public int size() {
            return control.ranks();
        }
    }
}
