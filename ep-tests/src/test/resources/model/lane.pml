/*
 * The reuse of one lane's memory on three ranks, in both protocols: every interleaving of every sequence of CALLS calls.
 *
 * Each piece of memory holds the number of the call that last wrote it. A reader asserts that it sees its own call's,
 * and a wait is for exactly its call's signal, so a signal that is overwritten too soon shows as a deadlock. Puts land
 * in any order, at any later time, and read their source only then.
 *
 * ISLANDS is 1, or 2 for ranks 0 and 1, and rank 2. ONE_INBOX and NO_OPENING_BARRIER each take a safeguard away.
 */
#define RANKS 3
#define island(r) (ISLANDS == 1 -> 0 : (r) / 2)
#define near(a, b) (island(a) == island(b))

#define THROUGHPUT 0
#define LOW_LATENCY 1
#define COMBINE 2
byte kind[CALLS + 1];

/* Whether `from` sends records to `to` in the current batch's protocol. In throughput, rank 1 is no one's gateway. */
#define links(from, to) (fast || (!near(from, to) && (to) != 1))
#define crosses(from, to) (links(from, to) && !near(from, to))
/* Whether this rank stores, and later sums, the rows that `source` has on `owner`. */
#define handles(source, owner) (fast -> (links(source, me) && (owner) == me) : (near(me, owner) && ((source) == me || links(source, me))))

#ifdef ONE_INBOX
#define inbox_of(call) 0
#else
#define inbox_of(call) ((call) % 2)
#endif
/* Throughput has one area for each link, and low latency the two after it. */
#define area (fast -> 1 + inbox_of(batch) : 0)

#define at(rank, set, peer) (((rank) * 3 + (set)) * RANKS + (peer))
#define SIZE (RANKS * 3 * RANKS)
byte announced[SIZE], arrived[SIZE], landed[SIZE]; /* Signals; the announcement stands for its counts too. */
byte incoming[SIZE], outgoing[SIZE];               /* Records. Replies travel back from the one to the other. */
byte rows[RANKS * RANKS], outputs[RANKS];

/* Puts in flight, by sender, turn and receiver: the call, and for data the area and the direction. */
byte announcing[SIZE], putting[SIZE], put_area[SIZE];
bit put_is_reply[SIZE];

#define heard(signals, p) (signals[at(me, call % 2, p)] == call)
#define all_announced (heard(announced, 0) && heard(announced, 1) && heard(announced, 2))
#define records_from(p) (!links(p, me) || heard(arrived, p))
#define reply_from(p) (!crosses(me, p) || heard(arrived, p))
#define rows_from(p) (!near(me, p) || heard(landed, p))
#define each(p) for (p : 0 .. RANKS - 1)

inline announce() {
  d_step {
    each(p) {
      if
      :: near(me, p) -> announced[at(p, call % 2, me)] = call
      :: else -> assert(announcing[at(me, call % 2, p)] == 0); announcing[at(me, call % 2, p)] = call
      fi
    }
    p = 0
  }
}

inline post(is_reply) {
  assert(putting[at(me, call % 2, p)] == 0);
  putting[at(me, call % 2, p)] = call;
  put_area[at(me, call % 2, p)] = area;
  put_is_reply[at(me, call % 2, p)] = is_reply
}

inline scatter() {
  d_step {
    each(p) {
      if
      :: crosses(me, p) -> outgoing[at(me, area, p)] = call; post(0)
      :: fast && near(me, p) -> incoming[at(p, area, me)] = call; arrived[at(p, call % 2, me)] = call
      :: !fast && near(me, p) -> rows[p * RANKS + me] = call
      :: else
      fi
    }
    p = 0
  }
}

inline forward() {
  records_from(0) && records_from(1) && records_from(2);
  d_step {
    each(p) {
      each(q) {
        if
        :: links(p, me) && handles(p, q) -> assert(incoming[at(me, area, p)] == call); rows[q * RANKS + p] = call
        :: else
        fi
      }
      if
      :: !fast && near(me, p) -> landed[at(p, call % 2, me)] = call
      :: else
      fi
    }
    p = 0; q = 0
  }
}

inline reply() {
  d_step {
    each(p) {
      if
      :: crosses(p, me) ->
         each(q) { assert(!handles(p, q) || outputs[q] == batch) }
         incoming[at(me, area, p)] = call; post(1)
      :: else
      fi
    }
    p = 0; q = 0
  }
}

proctype rank(byte me) {
  byte call, batch, p, q;
  bit fast;
  for (call : 1 .. CALLS) {
    announce();
    if
    :: kind[call] == COMBINE ->
       fast || all_announced;
       reply();
       all_announced && reply_from(0) && reply_from(1) && reply_from(2);
       d_step {
         each(p) { assert((!near(me, p) || outputs[p] == batch) && (!crosses(me, p) || outgoing[at(me, area, p)] == call)) }
         p = 0
       }
    :: else ->
       d_step { batch = call; fast = (kind[call] == LOW_LATENCY) }
#ifndef NO_OPENING_BARRIER
       fast || all_announced;
#endif
       scatter();
       all_announced;
       forward();
       fast || (rows_from(0) && rows_from(1) && rows_from(2));
       /* The experts read their rows and write their outputs. */
       d_step { each(p) { assert(rows[me * RANKS + p] == call) }; p = 0; outputs[me] = call }
    fi
  }
}

/* Lands the puts that one rank has for another in one turn. */
proctype wire(byte from, turn, to) {
end:
  do
  :: d_step { announcing[at(from, turn, to)] != 0 ->
       announced[at(to, turn, from)] = announcing[at(from, turn, to)];
       announcing[at(from, turn, to)] = 0 }
  :: d_step { putting[at(from, turn, to)] != 0 ->
       if
       :: put_is_reply[at(from, turn, to)] ->
          outgoing[at(to, put_area[at(from, turn, to)], from)] = incoming[at(from, put_area[at(from, turn, to)], to)]
       :: else ->
          incoming[at(to, put_area[at(from, turn, to)], from)] = outgoing[at(from, put_area[at(from, turn, to)], to)]
       fi;
       arrived[at(to, turn, from)] = putting[at(from, turn, to)];
       putting[at(from, turn, to)] = 0; put_area[at(from, turn, to)] = 0; put_is_reply[at(from, turn, to)] = 0 }
  od
}

init {
  byte i, j;
  atomic {
    for (i : 1 .. CALLS) {
      if
      :: kind[i] = THROUGHPUT
      :: kind[i] = LOW_LATENCY
      :: i > 1 && kind[i - 1] != COMBINE -> kind[i] = COMBINE
      fi
    }
    each(i) {
      run rank(i);
      each(j) {
        if
        :: !near(i, j) -> run wire(i, 0, j); run wire(i, 1, j)
        :: else
        fi
      }
    }
  }
}
