/** A client of the Leasehold sidecar. */
module dev.leasehold {
  exports dev.leasehold;
}
