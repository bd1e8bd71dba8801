package MasterHA::Operation::Failover::FetchFromReplicas;
use MasterHA::Class;
extends 'MasterHA::Operation::Failover::Part';

use MasterHA::Cluster::Repoint;
use MasterHA::Error qw(attempt error_kind error_text fail);

# In GTID mode, where logs cannot be cut: the candidate replicates for a moment from the replicas that are ahead.

has survivor   => ( is => 'ro', isa => 'MasterHA::Recovery::Replica', required => 1 );
has old_master => ( is => 'ro', isa => 'MasterHA::Config::Server',    required => 1 );

sub is_needed ($self) {
    return !$self->_missing->is_empty;
}

sub run ($self) {
    my @problems;
    for my $donor ( $self->_donors ) {
        my $share = $self->_missing->minus( $self->_missing->minus( $donor->channel->held_gtids ) );
        next if $share->is_empty;
        my $error = attempt { $self->_take( $donor, $share ) };
        die $error if $error && $self->survivors->dropped->{ $self->survivor->id };
        push @problems, error_text($error) if $error;
    }
    return if !$self->is_needed;
    fail(
        $self->survivor->label
            . ': no replica can send it '
            . $self->_missing->text
            . join( q{}, map { "; $_" } @problems ),
        kind => 'hole'
    );
}

# Also for a rerun that finds the channel at a donor. Positions there mean nothing to us, so the journal has one.
sub go_home ($self) {
    my $survivor = $self->survivor;
    $survivor->replication->stop_receiver;
    attempt {
        $survivor->applier->reach(
            'applying what it has fetched',
            gtids    => $survivor->refresh->retrieved_gtids,
            may_idle => 1
        )
    };
    my $is_torn =
        $survivor->snapshot->has_parallel_applier && $survivor->refresh->has_read_relay_log && $self->is_needed;
    $is_torn ? $survivor->replication->stop_torn_applier : $survivor->replication->stop_applier;
    $survivor->refresh;
    my $top = $self->tail->top;
    $survivor->put_back( $top
            && $self->survivors->has_all_wanted($survivor) ? $top : $self->journal->get('catching_up')->{position} );
    return $self->journal->note( catching_up => undef );
}

sub _missing ($self) {
    return $self->survivors->wanted_gtids->minus( $self->survivor->channel->executed_gtids );
}

# A donor's errant transactions would come along, so such a donor is asked last. One that has yet to apply what is
# missing may be held up by a lock, so it comes after those that can send it now.
sub _donors ($self) {
    my $holdings  = $self->survivors->holdings;
    my @donors    = grep { $_->id ne $self->survivor->id && !$_->channel->delay } $self->survivors->remaining;
    my %is_errant = map  { $_->id => !$holdings->errant_gtids( $_->as_replica )->is_empty } @donors;
    my %rank =
        map { $_->id => ( $is_errant{ $_->id } ? 2 : 0 ) + ( _has_applied( $_, $self->_missing ) ? 0 : 1 ) } @donors;
    my @ranked = sort { $rank{ $a->id } <=> $rank{ $b->id } } @donors;
    return @ranked;
}

sub _has_applied ( $donor, $gtids ) {
    attempt { $donor->refresh };
    return $donor->channel->executed_gtids->contains($gtids);
}

sub _take ( $self, $donor, $share ) {
    my $survivor = $self->survivor;
    my $position = $survivor->settle;
    fail( $donor->label . ' does not have them in its binlog (log_slave_updates, or a filter)' )
        if !$self->survivors->can_supply( $donor, $survivor );
    $self->log->info( $survivor->label . ': fetching ' . $share->text . ' from ' . $donor->label . '.' );
    $donor->drain if !_has_applied( $donor, $share );
    $self->survivors->protect_relay_logs($survivor);
    $self->journal->note( catching_up => { id => $survivor->id, position => $position } );

    my $attach = MasterHA::Cluster::Repoint->new(
        cluster    => $self->cluster,
        source     => $donor->config,
        old_source => $self->old_master
    );
    my $address = $attach->address( $survivor->settings->{host} );
    my $error   = attempt {
        $survivor->change( %$address, $survivor->own_settings, gtid => $survivor->settings->{gtid} || 1 );
        $attach->start( $survivor->replication );
        $survivor->applier->reach(
            'catching up from ' . $donor->label,
            gtids => $share,
            watch =>
                sub ($channel) { fail( $donor->label . ': ' . $channel->receiver_error ) if $channel->receiver_errno },
        );
    };

    # The way home begins with a STOP, which would wait too; and no follower can start from a donor's positions.
    $error && error_kind($error) eq 'blocked' ? $self->survivors->drop( $survivor, $error ) : $self->go_home;
    die $error if $error;
    return;
}

1;
