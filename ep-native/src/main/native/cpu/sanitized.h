// A sanitized build includes this header before every source file. The sanitizers cannot see non-temporal stores, so
// each one becomes a plain store that needs the same alignment. tools/sanitize fails if the object code still has an
// access that the sanitizers cannot see.
#pragma once

#if defined(__x86_64__)
#include <immintrin.h>

#define _mm_stream_si32(to, value) (*(to) = (value))
#define _mm_stream_si64(to, value) (*(to) = (value))
#define _mm_stream_ps _mm_store_ps
#define _mm_stream_si128 _mm_store_si128
#define _mm256_stream_ps _mm256_store_ps
#define _mm256_stream_si256 _mm256_store_si256
#define _mm512_stream_ps _mm512_store_ps
#define _mm512_stream_si512 _mm512_store_si512
#endif
