package MasterHA::Decision::ReplicaAddress;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util qw(any first uniq);

our @EXPORT_OK = qw(hosts_by_replica);

# Where are the replicas that report no usable host? Their source lists their ports, and its dump threads show their
# addresses. An address is joined to a port only where a replica is sure to be there, since a login follows.
#   missing   [ { server_id, port, uuid } ]
#   found     [ { uuid, names } ] of its other replicas
#   threads   [ { host, uuid } ]; only MySQL has the uuid, and only for an account that reads performance_schema
# Returns { server_id => [ hosts ] }. With several hosts, each has one of these replicas on that port.
sub hosts_by_replica (%facts) {
    my ( @threads, %hosts, @rest ) = @{ $facts{threads} };
    my $take = sub ($matches) {
        my $index = first { $matches->( $threads[$_] ) } keys @threads;
        return defined $index ? splice( @threads, $index, 1 ) : undef;
    };
    for my $replica ( @{ $facts{missing} } ) {
        my $thread = $take->( sub ($thread) { _has_uuid( $thread, $replica ) } );
        $thread ? $hosts{ $replica->{server_id} } = [ $thread->{host} ] : push @rest, $replica;
    }
    for my $replica ( @{ $facts{found} } ) {
        $take->( sub ($thread) { _has_uuid( $thread, $replica ) } ) // $take->(
            sub ($thread) {
                any { lc eq lc $thread->{host} } @{ $replica->{names} };
            }
        );
    }

    # A thread too many may be a backup's or a connector's, on a host with some other server.
    my @hosts = uniq map { $_->{host} } @threads;
    return \%hosts if @threads != @rest || @hosts > 1 && uniq( map { $_->{port} } @rest ) > 1;
    return { %hosts, map { $_->{server_id} => \@hosts } @rest };
}

sub _has_uuid ( $thread, $replica ) {
    return length $thread->{uuid} && $thread->{uuid} eq ( $replica->{uuid} // q{} );
}

1;
