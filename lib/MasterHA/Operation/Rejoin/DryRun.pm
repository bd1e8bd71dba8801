package MasterHA::Operation::Rejoin::DryRun;
use MasterHA::Class;

use MasterHA::Node::Position qw(position_text);
use MasterHA::Operation::Rejoin::CatchUp;
use MasterHA::Operation::Rejoin::Cleanup;
use MasterHA::Operation::Rejoin::Demotion;
use MasterHA::Operation::Rejoin::MasterGuard;
use MasterHA::Operation::Rejoin::Prepare;
use MasterHA::Operation::Rejoin::Proof;

# The dry run of a rejoin: the same proof and the same refusals, but no lock, no journal and no change.

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster',        required => 1 );
has config  => ( is => 'ro', isa => 'MasterHA::Config::Server', required => 1 );
has guard => (
    is      => 'ro',
    isa     => 'MasterHA::Operation::Rejoin::MasterGuard',
    default => sub { MasterHA::Operation::Rejoin::MasterGuard->new }
);

# Dies as the real run would.
sub text ($self) {
    my $opening = MasterHA::Operation::Rejoin::Prepare->new(
        caller_cluster => $self->cluster,
        is_dry_run     => 1,
        map { $_ => $self->$_ } qw(config guard)
    );
    my $route = MasterHA::Operation::Rejoin::Proof->new( scene => $opening->look )->route;
    MasterHA::Operation::Rejoin::CatchUp->new( route => $route )->gather;
    my $number = 0;
    return join q{}, $self->config->label,
        " holds nothing that the cluster lacks, and can rejoin. Nothing is changed.\n\n",
        map { sprintf "%2d. %s\n", ++$number, $_ } _demotion($route), _feeding($route), _attachment($route),
        _tidying($route);
}

sub _demotion ($route) {
    my $demotion = MasterHA::Operation::Rejoin::Demotion->new( route => $route );
    my @events   = map { $_->{name} } $demotion->enabled_events;
    return (
        $route->scene->snapshot->is_writable ? 'End its sessions, and make it read-only.'           : (),
        $demotion->is_semi_sync_source       ? 'Turn off its source side of semi-sync.'             : (),
        $demotion->should_acknowledge        ? 'Turn on its replica side of semi-sync.'             : (),
        @events                              ? 'Turn off the events ' . join( ', ', @events ) . '.' : (),
    );
}

sub _feeding ($route) {
    if ( my $bridge = $route->bridge ) {
        return
              'Stop the SQL thread of '
            . $bridge->source->label
            . ' for a moment, to match its position to the master\'s.',
            'Feed it the binlog of ' . $bridge->source->label . ' up to there.';
    }
    return map {
        sprintf 'Feed it the binlog of %s from %s to %s.', $_->source->label, position_text( $_->from ),
            position_text( $_->to )
        }
        grep { $_->has_transactions } @{ $route->legs };
}

sub _attachment ($route) {
    my ( $scene, $link ) = ( $route->scene, $route->link );
    return 'It is attached to ' . $scene->master->label . ' already: see that its replication runs.'
        if $route->is_attached;
    my $start = $scene->uses_gtid
        || $link->settings->{gtid} ? ' by GTID' : $route->start ? ' at ' . position_text( $route->start ) : q{};
    my $delay = $link->settings->{delay} ? ', with its delay of ' . $link->settings->{delay} . ' s' : q{};
    return sprintf 'Attach it to %s (as %s:%d)%s%s.', $scene->master->label, @{ $link->address }{qw(host port)},
        $start, $delay;
}

sub _tidying ($route) {
    my ( $scene, $tidy ) = ( $route->scene, MasterHA::Operation::Rejoin::Cleanup->new( route => $route ) );
    return (
        $tidy->is_set_aside
        ? sprintf( 'Put [%s] back into %s.', $scene->config->section, $scene->cluster->config->path )
        : (),
        !$scene->deposition     ? ()
        : $scene->config->fence ? 'Change its fence, so that it restarts as a read-only replica.'
        : 'Remove its fence, if it has one.',
        map { "Release the relay logs *.masterha-$_->{id}." } $tidy->spare_pins
    );
}

1;
