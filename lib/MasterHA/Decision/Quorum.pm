package MasterHA::Decision::Quorum;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';

our @EXPORT_OK = qw(voters is_majority is_connected unplaced);

# Whose side of a network cut is the manager on? It may replace a silent master only while it reaches most voters.

sub is_majority ( $reached, $voters ) {
    return 2 * $reached > $voters;
}

# The snapshots of the replicas that count. Only the master can strike one off: a replica that the manager cannot
# reach may be with the master, on the other side. $connected lists server ids; it is undef if the master has not said.
sub voters ( $topology, $connected ) {
    my $master = $topology->master or return;
    my @direct = map { $_->snapshot } $topology->replicas;
    return @direct, grep { !$_->config->multi_tier_slave } $topology->absent if !$connected;
    my @voters = grep { $_->id ne $master->id && is_connected( $topology, $_, $connected ) } @{ $topology->snapshots };
    return @voters ? @voters : @direct;
}

# A server that has never told us its server id may be any replica that the master lists and we cannot place.
sub is_connected ( $topology, $snapshot, $connected ) {
    my $own = _server_id( $topology, $snapshot );
    return defined $own ? !!grep( { $_ == $own } @$connected ) : !!unplaced( $topology, @$connected );
}

# Of these server ids, those that no server in the config is known by.
sub unplaced ( $topology, @ids ) {
    my %is_placed = map { ( _server_id( $topology, $_ ) // q{} ) => 1 } @{ $topology->snapshots };
    return grep { !$is_placed{$_} } @ids;
}

sub _server_id ( $topology, $snapshot ) {
    return $snapshot->server_id // $topology->remembered_ids->{ $snapshot->id };
}

1;
