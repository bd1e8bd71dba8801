package MasterHA::Decision::Rebuild;
use MasterHA::Class;

use List::Util                  qw(any first);
use MasterHA::Decision::Finding qw(findings_that_apply);
use MasterHA::Decision::GtidProof;
use MasterHA::Node::Gtid qw(gtid_set);
use Types::Standard      qw(ArrayRef HashRef Int);

# May this server's data be replaced, by which method, and from whom?

has topology => ( is => 'ro', isa => 'MasterHA::Decision::Topology', required => 1 );

# The master's snapshot must be later than those of the topology.
has [qw(target master)] => ( is => 'ro', isa => 'MasterHA::Server::Snapshot', required => 1 );

# Closed failovers and switchovers, oldest first.
has moves => ( is => 'ro', isa => ArrayRef [HashRef], default => sub { [] } );

# How many replicas the target itself reports, in the config or not; and how many acknowledge the master's commits.
has [qw(followers acknowledgers)] => ( is => 'ro', isa => Int, default => 0 );

# By id: why else a server cannot be the donor.
has unfit => ( is => 'ro', isa => HashRef, default => sub { {} } );

# Undef if there is none.
sub method ($self) {
    my $target = $self->target;
    return 'rebuild_script' if defined $target->config->rebuild_script;
    return 'mariadb-backup' if $target->flavor eq 'mariadb';
    return $target->dialect->is_mysql_since( 8, 0, 19 ) ? 'clone' : undef;
}

# Why it must not be touched. These hold at every step.
sub dangers ($self) {
    my ( $target, $master, $topology ) = ( $self->target, $self->master, $self->topology );
    my $twin     = first { $_->id ne $target->id && $_->server_id == $target->server_id } $topology->alive;
    my @replicas = map { $_->label } grep { $topology->is_receiving_from( $_, $target ) } $topology->alive;
    return findings_that_apply( $target,
        [ 1, error => 'is_master', 'it is the master', 'Name another server, or switch over first' ] )
        if $target->id eq $master->id;
    return findings_that_apply(
        $target,
        [
            $target->is_writable,
            error => 'is_writable',
            'it is writable, so clients may be using it', 'If none does, run SET GLOBAL read_only=1 there'
        ],
        [
            $twin,
            error => 'same_server_id',
            'it has the server_id of ' . ( $twin ? $twin->label : q{} ) . ', so it may be that very server',
            'Give each server an address and a server_id of its own'
        ],
        [
            @replicas || $self->followers,
            error => 'has_replicas',
            'it has replicas' . ( @replicas ? ': ' . join ', ', @replicas : q{} ),
            'Move them with masterha_rejoin, or stop their replication'
        ],
        [
            !$master->is_writable,
            error => 'master_read_only',
            'the master, ' . $master->label . ', is read-only, so it is not sure whose data counts', 'Fix that first'
        ],
    );
}

sub refusals ($self) {
    my @dangers = $self->dangers;
    return @dangers if @dangers;
    my ( $target, $master ) = ( $self->target, $self->master );
    my @foreign = map { $_->source_text } grep { $_->is_in_use && !$self->_is_ours($_) } @{ $target->channels };
    return findings_that_apply(
        $target,
        [
            scalar @foreign,
            error => 'foreign_source',
            "it replicates from @foreign, which is not in the config, and a copy would lack that data",
            'If that does not matter, remove the channel'
        ],
        [
            !defined $self->method,
            error => 'no_method',
            'MySQL ' . $target->version . ' has no clone plugin that would do', 'Set rebuild_script'
        ],
        [
            !defined $master->config->repl_password,
            error => 'no_login',
            'it would lose its replication login with its data', 'Set repl_user and repl_password'
        ],
        [
            $self->_would_stall_master,
            error => 'last_semi_sync_replica',
            'without it, commits on ' . $master->label . ' would wait for semi-sync',
            'Attach another replica first, or turn semi-sync off there'
        ],
    );
}

# Those that can be copied, the best first: a replica that is unlikely to be promoted and is least behind, and last
# the master.
sub donors ($self) {
    my @replicas = grep { !defined $self->objection( $_->snapshot ) } $self->_replicas;
    my %rank     = map  { $_->id => $_->config->no_master ? 0 : $_->config->candidate_master ? 2 : 1 } @replicas;
    return (
        map { $_->snapshot }
            sort {
                   $rank{ $a->id } <=> $rank{ $b->id }
                || ( $a->channel->lag // 0 ) <=> ( $b->channel->lag // 0 )
                || $a->id cmp $b->id
            } @replicas
        ),
        defined $self->objection( $self->master ) ? () : $self->master;
}

# Why that server cannot be the donor, or undef.
sub objection ( $self, $snapshot ) {
    return 'it is the server to rebuild' if $snapshot->id eq $self->target->id;
    return 'it does not answer'          if !$snapshot->is_alive;
    my $why = $self->unfit->{ $snapshot->id } // $self->_version_objection($snapshot);
    return $why if defined $why || $snapshot->id eq $self->master->id;

    my $replica = ( first { $_->id eq $snapshot->id } $self->_replicas )
        // return 'it does not replicate from the master';
    my $channel = $replica->channel;
    return 'its replication does not run' if !$channel->is_receiving || !$channel->applier_runs;
    return 'it is delayed'                if $channel->delay;
    return 'it is writable'               if $snapshot->is_writable;
    return 'a copy would lose its XA transactions, for want of log_slave_updates'
        if $snapshot->forgets_xa && $snapshot->has_seen_xa;
    return 'it has other sources too'       if $replica->has_other_channels;
    return 'it leaves out some of the data' if !$self->_has_filters_of_target($replica);
    return $self->_gtid_objection($replica);
}

sub _replicas ($self) {
    return $self->topology->replicas_of( $self->master );
}

# A script knows what it can do. The clone plugin takes another patch release only since 8.0.37.
sub _version_objection ( $self, $snapshot ) {
    my ( $own, $theirs, $method ) = ( $self->target->dialect, $snapshot->dialect, $self->method // q{} );
    my $fits = $own->flavor eq $theirs->flavor && ( $method eq 'rebuild_script' || $own->series == $theirs->series );
    $fits &&= $own->version =~ s/-.*//r eq $theirs->version =~ s/-.*//r
        if $method eq 'clone' && any { !$_->is_since('8.0.37') } $own, $theirs;
    return $fits ? undef : 'it runs ' . $theirs->version . ', not ' . $own->version;
}

# A replica passes over events with its own server_id. So the copy must have all that the target wrote as the master.
sub _gtid_objection ( $self, $replica ) {
    my ( $snapshot, $latest ) = ( $replica->snapshot, $self->moves->[-1] );
    return undef if $snapshot->flavor eq 'mysql' && !$snapshot->is_on('gtid_mode');
    my $extra = MasterHA::Decision::GtidProof->new(
        server  => $snapshot,
        channel => $replica->channel,
        map { $_ => $self->$_ } qw(master moves)
    )->extra;
    return "it has $extra, which the master lacks" if length $extra;
    return undef                                   if !$replica->channel->gtid_use;
    return 'its gtid_purged has holes, as after forgotten XA transactions'
        if $snapshot->flavor eq 'mysql' && !$snapshot->unlogged_holes( $self->master )->is_empty;
    my $needed = gtid_set( $snapshot->flavor, $latest && $latest->{commit}{start_gtids} // q{} );
    return $snapshot->gtids->contains($needed) ? undef : 'it has not caught up with the last change of master';
}

sub _has_filters_of_target ( $self, $replica ) {
    my $theirs = $replica->filters;
    my %own    = map { %{ $_->filters } } $self->target, @{ $self->target->channels };
    return !any { $theirs->{$_} ne ( $own{$_} // q{} ) } keys %$theirs;
}

# A former master may have left the config.
sub _is_ours ( $self, $channel ) {
    return !!1 if $self->topology->source_of($channel) || $self->topology->may_be_feeder($channel);
    return any {
        my $old = $_->{old_master};
        any { $channel->points_at( { host => $_, port => $old->{port} } ) } @$old{qw(hostname ip)};
    } @{ $self->moves };
}

sub _would_stall_master ($self) {
    my ( $target, $master ) = ( $self->target, $self->master );
    return
           $master->is_on('rpl_semi_sync_master_enabled')
        && $target->acknowledges
        && $self->topology->is_receiving_from( $target, $master )
        && $self->acknowledgers <= ( $master->variable('rpl_semi_sync_master_wait_for_slave_count') // 1 );
}

1;
