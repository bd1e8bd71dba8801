package MasterHA::Operation::Rejoin::DryRun;
use MasterHA::Class;
extends 'MasterHA::Operation::Rejoin::Entry';

use MasterHA::Node::Position qw(position_text);
use MasterHA::Operation::Rejoin::CatchUp;
use MasterHA::Operation::Rejoin::Cleanup;
use MasterHA::Operation::Rejoin::Demotion;
use MasterHA::Operation::Rejoin::Proof;

# The dry run of a rejoin: the same proof and the same refusals, but no lock, no journal and no change.

# Dies as the real run would.
sub text ($self) {
    my $plan = MasterHA::Operation::Rejoin::Proof->new( target => $self->prepare( is_dry_run => 1 )->look )->plan;
    MasterHA::Operation::Rejoin::CatchUp->new( plan => $plan )->gather;
    my $number = 0;
    return join q{}, $self->config->label,
        " holds nothing that the cluster lacks, and can rejoin. Nothing is changed.\n\n",
        map { sprintf "%2d. %s\n", ++$number, $_ } _demotion($plan), _feeding($plan), _attachment($plan),
        _tidying($plan);
}

sub _demotion ($plan) {
    my $demotion = MasterHA::Operation::Rejoin::Demotion->new( plan => $plan );
    my @events   = map { $_->{name} } $demotion->enabled_events;
    return (
        $plan->target->snapshot->is_writable ? 'End its sessions, and make it read-only.'           : (),
        $demotion->is_semi_sync_source       ? 'Turn off its source side of semi-sync.'             : (),
        $demotion->should_acknowledge        ? 'Turn on its replica side of semi-sync.'             : (),
        @events                              ? 'Turn off the events ' . join( ', ', @events ) . '.' : (),
    );
}

sub _feeding ($plan) {
    if ( my $match = $plan->match ) {
        return
              'Stop the SQL thread of '
            . $match->source->label
            . ' for a moment, to match its position to the master\'s.',
            'Feed it the binlog of ' . $match->source->label . ' up to there.';
    }
    return map {
        sprintf 'Feed it the binlog of %s from %s to %s.', $_->source->label, position_text( $_->from ),
            position_text( $_->to )
        }
        grep { $_->has_transactions } @{ $plan->ranges };
}

sub _attachment ($plan) {
    my ( $target, $channel ) = ( $plan->target, $plan->new_channel );
    return 'It is attached to ' . $target->master->label . ' already: see that its replication runs.'
        if $plan->is_attached;
    my $start = $target->uses_gtid
        || $channel->settings->{gtid} ? ' by GTID' : $plan->start ? ' at ' . position_text( $plan->start ) : q{};
    my $delay = $channel->settings->{delay} ? ', with its delay of ' . $channel->settings->{delay} . ' s' : q{};
    return sprintf 'Attach it to %s (as %s:%d)%s%s.', $target->master->label, @{ $channel->address }{qw(host port)},
        $start, $delay;
}

sub _tidying ($plan) {
    my ( $target, $cleanup ) = ( $plan->target, MasterHA::Operation::Rejoin::Cleanup->new( plan => $plan ) );
    return (
        $cleanup->is_set_aside
        ? sprintf( 'Put [%s] back into %s.', $target->config->section, $target->cluster->config->path )
        : (),
        !$target->deposition     ? ()
        : $target->config->fence ? 'Change its fence, so that it restarts as a read-only replica.'
        : 'Remove its fence, if it has one.',
        map { "Release the relay logs *.masterha-$_->{id}." } $cleanup->spare_pins
    );
}

1;
