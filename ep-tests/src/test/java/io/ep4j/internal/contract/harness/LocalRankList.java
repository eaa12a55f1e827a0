package io.ep4j.internal.contract.harness;

import java.util.AbstractList;
import java.util.Iterator;
import java.util.List;
import java.util.Spliterator;

/**
 * A list with one object for each rank of a job, of which this process holds only its own.
 *
 * <p>Loops and streams visit only that object, because every other process visits its own. Asking for another rank's
 * object is a bug in the test. Use {@link TestGroup#onRank} to act on one rank.
 */
final class LocalRankList<T> extends AbstractList<T> {
    private final T mine;
    private final int rank;
    private final int ranks;

    LocalRankList(T mine, int rank, int ranks) {
        this.mine = mine;
        this.rank = rank;
        this.ranks = ranks;
    }

    @Override
    public T get(int index) {
        if (index != rank) {
            throw new AssertionError("the test reads an object of rank " + index + " in the process of rank " + rank);
        }
        return mine;
    }

    @Override
    public Iterator<T> iterator() {
        return List.of(mine).iterator();
    }

    @Override
    public Spliterator<T> spliterator() {
        return List.of(mine).spliterator();
    }

    @Override
    public int size() {
        return ranks;
    }
}
