/*
 * The rules of time, for one holder and one rival that wants to remove it. README.md lists the rules.
 *
 * Every time is kept as an age that stops growing once no rule can tell the difference. The states
 * are therefore finite, although a run may last for ever and make any number of writes.
 *
 * checks.ts sets these names:
 *   D, G        the short and the long lease, in ticks. Both are multiples of 3.
 *   WITNESSES   how many waiters the holder may name: 0, 1 or 2. The rival is the first of them.
 *   OPEN        how many attempts may be open at once.
 *   CARRIED     an attempt may also be a carried renewal, which can land on any version.
 *   RESIGN      the rival may resign as a witness.
 *   OUTSIDER    the rival knows only rule 2.
 *   RESTART     the rival is the holder's own sidecar, restarted.
 *   WEAK_...    weakens one rule.
 *   REACH       names one of the conditions at the end. The search looks for it, not for an overlap.
 * The preprocessor takes a name that is not set as 0 in an #if.
 */

#define MIN(a, b) ((a) < (b) -> (a) : (b))
#define MAX(a, b) ((a) > (b) -> (a) : (b))
#define GROW(age, most) age = MIN(age + 1, most)

#if WEAK_WINDOW
#define WINDOW D
#else
#define WINDOW (2 * D / 3)
#endif

#if WEAK_LONG_WINDOW
#define LONG_WINDOW G
#else
#define LONG_WINDOW (2 * G / 3)
#endif

/* An entry's terms are PLAIN, or WITNESSED plus one bit for each witness that it names. */
#define PLAIN 0
#define RIVAL 1
#define OTHER 2
#define WITNESSED 4

typedef Attempt {
  byte terms;
  byte age;     /* The holder's ticks since it was sent. */
  bool carried;
  bool landed   /* The holder doesn't know this until a copy shows it. */
}

/* attempts[0] is the entry in the holder's newest copy. The open ones follow, in order of beat. */
Attempt attempts[OPEN + 1];
byte open;

/* The API server. */
byte stored;    /* The attempt that the record shows. */
bool removed;   /* The rival's removal has landed, so the next holder may act. */

/* The holder. */
mtype = { holding, lapsed, exited, none, sent, answered, heard };
mtype holder = holding;
byte window = WINDOW;       /* The holder's ticks for which its app may still act. */
byte rivalAsked = WINDOW;   /* The age of rule 1's `asked`, for each witness. */
byte otherAsked = WINDOW;
byte sinceSkip = 4;         /* Ticks since the holder's clock last missed one. */

/* The network between the holder and the rival. */
mtype request = none;
byte requestAge;
mtype resignation = none;

/* The rival. */
bool upToDate;              /* Its copy is the stored version, so its write would not conflict. */
byte seenFor;               /* Its ticks since it first saw the stored beat. */
byte promisedFor = D;       /* Its ticks since its last promise. */
byte boundFor;              /* Its ticks since it bound the holder's address, for rule 5. */
byte removing;              /* The rule by which it sent a removal that has yet to land. */

/* These are 0 between steps, so that they add no states. */
short i, kept, limit, each, byRival, byOther;

/* Rule 1. It sets `limit` to the holder's ticks that are left, and gives the app a window. */
inline review() {
  limit = LONG_WINDOW;
#if WEAK_OPEN_ATTEMPTS
  for (i : 0 .. 0) {
#else
  for (i : 0 .. open) {
#endif
    byRival = (resignation == heard -> LONG_WINDOW : WINDOW - MIN(attempts[i].age, rivalAsked));
    byOther = WINDOW - MIN(attempts[i].age, otherAsked);
    if
    :: attempts[i].terms == PLAIN -> each = WINDOW - attempts[i].age
    :: attempts[i].terms == WITNESSED -> each = LONG_WINDOW
    :: attempts[i].terms == WITNESSED + RIVAL -> each = byRival
    :: attempts[i].terms == WITNESSED + OTHER -> each = byOther
#if WEAK_LATEST_WITNESS
    :: else -> each = MAX(byRival, byOther)
#else
    :: else -> each = MIN(byRival, byOther)
#endif
    fi;
    limit = MIN(limit, MIN(each, LONG_WINDOW - attempts[i].age))
  }
#if !WEAK_UNCAPPED_WINDOW
  limit = MIN(limit, WINDOW);
#endif
  /* A window that was given can't be taken back. */
  window = MAX(window, limit);
  holder = (limit > 0 -> holding : lapsed);
  i = 0; kept = 0; limit = 0; each = 0; byRival = 0; byOther = 0
}

inline send(newTerms, isCarried) {
  d_step {
    holder == holding && open < OPEN;
    open++;
    attempts[open].terms = newTerms;
    attempts[open].carried = isCarried;
    review()
  }
}

/* The holder may choose any terms at any time, which covers every policy for choosing them. */
inline renew(isCarried) {
  if
  :: send(PLAIN, isCarried)
#if WITNESSES >= 1
  :: send(WITNESSED, isCarried)
  :: send(WITNESSED + RIVAL, isCarried)
#endif
#if WITNESSES >= 2
  :: send(WITNESSED + OTHER, isCarried)
  :: send(WITNESSED + RIVAL + OTHER, isCarried)
#endif
  fi
}

/*
 * A reply, a read or a watch shows the holder that attempt n has landed. This copy may be stale.
 * The attempts that were based on the older version are dropped, and later carried ones stay open.
 */
inline learn(n) {
  d_step {
    holder == holding && attempts[n].landed;
    kept = 0;
    for (i : n .. open) {
      if
      :: i == n || attempts[i].carried ->
        attempts[kept].terms = attempts[i].terms;
        attempts[kept].age = attempts[i].age;
        attempts[kept].carried = i > n;
        attempts[kept].landed = i > n && attempts[i].landed;
        stored = (stored == i -> kept : stored);
        kept++
      :: else
      fi
    }
    open = kept - 1;
    for (i : kept .. OPEN) {
      attempts[i].terms = PLAIN;
      attempts[i].age = 0;
      attempts[i].carried = false;
      attempts[i].landed = false
    }
#if WEAK_WRITE_REPLY
    attempts[0].age = 0;
#endif
    review()
  }
}

#if WEAK_LAPSE
#define COUNTS_PROMISES (holder != exited)
#else
#define COUNTS_PROMISES (holder == holding)
#endif

/* No process ever has to take a step, so each may be paused anywhere and for any time. */
active proctype Holder() {
  do
  :: renew(false)
#if CARRIED
  :: renew(true)
#endif
  :: learn(1)
#if OPEN >= 2
  :: learn(2)
#endif
#if WITNESSES >= 1 && !OUTSIDER
  :: d_step { holder == holding && request == none; request = sent }
  :: d_step {
      COUNTS_PROMISES && request == answered;
#if WEAK_PROMISE_REPLY
      requestAge = 0;
#endif
      rivalAsked = MIN(rivalAsked, requestAge);
      request = none;
      requestAge = 0;
      review()
    }
  /* The request or its answer is lost. */
  :: d_step { request != none; request = none; requestAge = 0 }
  :: d_step { COUNTS_PROMISES && resignation == sent; resignation = heard; review() }
#endif
#if WITNESSES >= 2
  /* The other witness may promise at any moment. Nothing it does can let the holder act longer. */
  :: d_step { COUNTS_PROMISES; otherAsked = 0; review() }
#endif
#if RESTART
  /* The sidecar exits. Its app goes on until its window ends, and its attempts may still land. */
  :: d_step { holder != exited; holder = exited }
#endif
  od
}

/* An attempt may land at any time, however late, or never. A beat never goes back. */
inline land(n) {
  d_step {
    !removed && n <= open && (stored == 0 || (attempts[n].carried && stored < n));
    stored = n;
    attempts[n].landed = true;
    /* The rival's copy is now stale, so a removal that is based on it will conflict. */
    upToDate = false;
    seenFor = 0;
    removing = 0
  }
}

active proctype ApiServer() {
  do
  :: land(1)
#if OPEN >= 2
  :: land(2)
#endif
  :: d_step { removing && !removed; removed = true }
  od
}

#define TERMS attempts[stored].terms
#define MAY_REMOVE_AFTER(ticks) (upToDate && !removing && seenFor >= (ticks))

#if WEAK_NOT_NAMED
#define IS_NAMED (TERMS != PLAIN)
#else
#define IS_NAMED (TERMS & RIVAL)
#endif

#if WEAK_OWN_PROMISE
#define PROMISE_IS_OVER true
#else
#define PROMISE_IS_OVER (promisedFor >= D)
#endif

#if WEAK_RESIGNATION
#define IS_IN_OFFICE true
#else
#define IS_IN_OFFICE (resignation == none)
#endif

#if WEAK_NOT_BOUND
#define HAS_BOUND true
#else
#define HAS_BOUND (holder == exited)
#endif

active proctype Rival() {
  do
  :: d_step { !upToDate; upToDate = true }
  :: d_step { MAY_REMOVE_AFTER((TERMS == PLAIN -> D : G)); removing = 2 }
#if RESTART
  :: d_step { MAY_REMOVE_AFTER(D) && boundFor >= D; removing = 5 }
#elif WITNESSES >= 1 && !OUTSIDER
  :: d_step { MAY_REMOVE_AFTER(D) && IS_NAMED && PROMISE_IS_OVER && IS_IN_OFFICE; removing = 3 }
#endif
#if WITNESSES >= 1 && !OUTSIDER
  /* Rule 4. It promises on any copy, however stale, and even while its own removal is on its way. */
  :: d_step { request == sent; request = answered; promisedFor = 0 }
#endif
#if RESIGN
  :: d_step { resignation == none; resignation = sent }
#endif
  od
}

inline rivalTick() {
  seenFor = (upToDate -> MIN(seenFor + 1, G) : 0);
  GROW(promisedFor, D);
#if RESTART
  boundFor = (HAS_BOUND -> MIN(boundFor + 1, D) : 0)
#endif
}

/* A holder that counts no more promises never reads its ages again. Clearing them saves states. */
inline forgetUnusedTimes() {
  if
  :: !COUNTS_PROMISES ->
    for (i : 0 .. open) { attempts[i].age = 0 }
    i = 0;
    rivalAsked = WINDOW;
    otherAsked = WINDOW;
    requestAge = 0
  :: else
  fi
}

/*
 * The rival's clock gets every tick. The holder's may miss one tick in any five, so the rival's
 * runs up to 1.25 times as fast. A rival with a slower clock is a rival that acts later.
 */
active proctype Clocks() {
  do
  :: d_step { sinceSkip == 4; sinceSkip = 0; rivalTick() }
  :: d_step {
      GROW(sinceSkip, 4);
      rivalTick();
      for (i : 0 .. open) { GROW(attempts[i].age, LONG_WINDOW) }
      i = 0;
      GROW(rivalAsked, WINDOW);
      GROW(otherAsked, WINDOW);
      requestAge = (request == none -> 0 : MIN(requestAge + 1, WINDOW));
      window = MAX(window - 1, 0);
      /* Noting a lapse at once is the same as checking the limit before anything is counted. */
      if
      :: holder == holding -> review()
      :: else
      fi;
      forgetUnusedTimes()
    }
  od
}

#define OVERLAP (removed && window > 0)

#define ACTS_ON_PROMISES (window > 0 && TERMS == WITNESSED + RIVAL && seenFor > D && attempts[0].age >= D)
#define ACTS_AFTER_RESIGNATION (ACTS_ON_PROMISES && resignation == heard && rivalAsked == WINDOW)
#define CHANGES_WITNESS (window > 0 && attempts[0].terms == WITNESSED + RIVAL && TERMS == WITNESSED + OTHER)
#define GOES_PLAIN (window > 0 && attempts[0].terms != PLAIN && TERMS == PLAIN && open == 2)
#define CARRIED_ON_NEWER (attempts[1].landed && stored == 2)
#define PLAIN_EXPIRES (removed && removing == 2 && TERMS == PLAIN)
#define LONG_LEASE_EXPIRES (removed && removing == 2 && TERMS != PLAIN)
#define WITNESS_TAKES_OVER (removed && removing == 3 && seenFor < G)
#define RESTARTED_TAKES_OVER (removed && removing == 5 && TERMS != PLAIN && seenFor < G)

active proctype Judge() {
  do
#ifdef REACH
  :: d_step { REACH; assert(false) }
#else
  :: d_step { OVERLAP; assert(false) }
#endif
  od
}
