/** The oldest Node that runs Leasehold. */
export const NODE_MAJOR = 24;
