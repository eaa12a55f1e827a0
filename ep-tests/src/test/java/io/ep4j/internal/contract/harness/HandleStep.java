package io.ep4j.internal.contract.harness;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.CombineOptions;
import io.ep4j.DispatchOptions;
import io.ep4j.ExpertGroup;
import io.ep4j.GroupSpec;
import io.ep4j.Layout;
import io.ep4j.RoutingHandle;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.BatchViews;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.tensor.HostTensor;
import java.util.stream.IntStream;

/**
 * A step that combines from a handle, with the experts' outputs in a tensor of its own. The lane is free once the
 * experts have run, so the combine can come at any later time, and can be repeated.
 */
public class HandleStep extends RankStep {
    /** The handle of the latest dispatch. */
    public RoutingHandle handle;

    /** Room for the outputs of the largest batch that these tokens can make, with any routing. */
    public Tensor outputStorage;

    /** The part of {@link #outputStorage} that combine gets. */
    public Tensor outputs;

    private HostTensor writtenOutputs;

    HandleStep(ExpertGroup group, Inputs.Stored inputs, DispatchOptions options) {
        super(group, inputs, options);
        GroupSpec spec = group.spec();
        long decodeTokens = spec.maxDecodeTokens() == 0 ? spec.maxTokens() : spec.maxDecodeTokens();
        outputStorage = options.layout() == Layout.MASKED
                ? group.allocate(spec.outputType(), localExperts(), group.ranks() * decodeTokens, inputs.hidden())
                : group.allocate(spec.outputType(), maxRows(), inputs.hidden());
        outputs = outputStorage;
    }

    final int localExperts() {
        return options.layer() == null ? group.localExperts() : options.layer().localExperts();
    }

    final int tokensOfAllRanks() {
        return IntStream.range(0, inputs.ranks()).map(inputs::tokens).sum();
    }

    /** Returns the most rows that these tokens can bring to this rank, padding included. */
    public final int maxRows() {
        return options.layout() == Layout.TOKEN
                ? tokensOfAllRanks()
                : tokensOfAllRanks() * Math.min(inputs.topK(), localExperts())
                        + localExperts() * (options.expertAlignment() - 1);
    }

    /** Returns a step that sends other tokens by this step's handle, uncast, and sums them unweighted. */
    final HandleStep prepareReplay(Inputs.Stored gradients) {
        HandleStep replay = newReplay(InputsBuilder.routedLike(inputs, gradients), options.withCastToFp8(false));
        replay.routeBy = handle;
        replay.referenceExperts = referenceExperts;
        replay.combineOptions = CombineOptions.defaults().withWeighted(false);
        return replay;
    }

    HandleStep newReplay(Inputs.Stored gradients, DispatchOptions replayOptions) {
        return new HandleStep(group, gradients, replayOptions);
    }

    @Override
    public void dispatch() {
        super.dispatch();
        handle = routeBy == null ? keepIn : routeBy;
    }

    @Override
    public void checkDispatchAndRunExperts() {
        checkDispatch(new BatchViews(batch));
        batch.close();
        writeOutputs();
    }

    /** Returns the size of the outputs that a combine needs, once the batch has been checked. */
    int neededRows() {
        return hostBatch.rows().size(0);
    }

    final void writeOutputs() {
        writtenOutputs = runExperts();
        outputs = outputStorage.slice(0, neededRows());
        lane.copy(writtenOutputs.view(), outputs.slice(0, writtenOutputs.size(0)));
        overwriteResult();
    }

    @Override
    public void combine() {
        lane.combine(handle, outputs, result, combineOptions);
    }

    @Override
    public void checkCombine() {
        super.checkCombine();
        assertThat(HostTensor.download(lane, outputStorage.slice(0, writtenOutputs.size(0)))
                        .bytes()
                        .mismatch(writtenOutputs.bytes()))
                .as("the first byte of rank %d's outputs that combine changed", rank())
                .isEqualTo(-1);
    }
}
