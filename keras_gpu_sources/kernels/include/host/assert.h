// Found before the C library's, whose assert would abort the Python process.
#undef assert
#ifdef NDEBUG
#define assert(condition) ((void)0)
#else
#define assert(condition) ((condition) ? (void)0 : throw kgs_host::Failure{#condition})
#endif
