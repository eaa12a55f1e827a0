package io.ep4j.internal.cli.bench;

import io.ep4j.DispatchOptions;
import io.ep4j.Routing;
import io.ep4j.Tensor;

/** One rank's arguments to dispatch and combine, which are the same in every step. */
record LayerArguments(Tensor tokens, Routing routing, DispatchOptions options, Tensor result) {}
