/** The all-gathers over which ranks set up, between threads or over TCP, and the challenge that guards listeners. */
@NullMarked
package io.ep4j.internal.rendezvous;

import org.jspecify.annotations.NullMarked;
