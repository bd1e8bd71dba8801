package MasterHA::Operation::Failover::Plan;
use MasterHA::Class;

use MasterHA::Error          qw(attempt error_text);
use MasterHA::Node::Position qw(position_text);
use MasterHA::Operation::Failover::Candidacy;
use MasterHA::Operation::Failover::Promotion;
use MasterHA::Operation::SecondOpinion qw(sign_of_life);
use MasterHA::Operation::Vip;
use Types::Standard qw(ArrayRef InstanceOf);

# The dry run of a failover: the same survey, refusals and election, but no lock, no journal and no change.

has failover => (
    is       => 'ro',
    isa      => InstanceOf ['MasterHA::Operation::Failover'],
    required => 1,
    handles  => [qw(cluster dead old_master opening options)],
);
has _refusals => ( is => 'ro', isa => ArrayRef, default => sub { [] } );

# After text.
sub is_refused ($self) {
    return !!@{ $self->_refusals };
}

sub text ($self) {
    my @steps;
    my $error = attempt { @steps = $self->_steps };
    push @{ $self->_refusals }, error_text($error) if $error;
    my $number = 0;
    return join q{}, 'Plan for the failover of ', $self->dead->label, ". Nothing is changed.\n\n",
        ( map { sprintf "%2d. %s\n", ++$number, join "\n      ", @$_ } @steps ),
        map { "\nThe real run would be refused: $_\n" } @{ $self->_refusals };
}

sub _steps ($self) {
    if ( my $journal = $self->opening->find_journal ) {
        my $commit = $journal->get('commit');
        return [  'Resume the failover in '
                . $journal->path
                . ( $commit ? ", which has chosen $commit->{new_master}{label}." : '.' ) ];
    }
    my $topology  = $self->cluster->survey( $self->dead->id );
    my $preflight = $self->opening->preflight($topology);
    my $life      = sign_of_life( $self->cluster, $self->dead, $topology );
    push @{ $self->_refusals }, $preflight->refusals, $life ? $self->dead->label . " is alive: $life." : ();
    return if $topology->problems || $topology->master->id ne $self->dead->id;

    my $recovery = $self->opening->draft($preflight);
    my %parts    = ( recovery => $recovery, old_master => $self->old_master );
    my $election =
        MasterHA::Operation::Failover::Candidacy->new( %parts, requested => $self->options->{requested} )->elect;
    my $promotion = MasterHA::Operation::Failover::Promotion->new(
        %parts,
        survivor => $recovery->survivor( $election->winner->id ),
        options  => $self->options
    );
    return (
        $self->_before_election($recovery), _election($election),
        $self->_promotion($promotion),      $self->_followers($promotion)
    );
}

sub _before_election ( $self, $recovery ) {
    my ( $dead, $is_reachable ) = ( $self->dead, $self->old_master->is_reachable );
    my %call     = ( master => $dead, ssh_reachable => $is_reachable );
    my @stops    = map { _on( $_, $recovery->stop_statements($_) ) } $recovery->survivors;
    my $can_read = $is_reachable && !$self->options->{skip_save_master_binlog};
    return (
        [ 'Take the failover lock on every replica, stop receiving, and pin the relay logs.', @stops ],
        $self->_hook( 'Withdraw the address.', ip_stop => %call ),
        [
              !defined $dead->fence_option_file ? 'No fence: fence_option_file is not set.'
            : !$is_reachable                    ? 'No fence: its host cannot be reached over SSH.'
            :   'Fence it: write ' . $dead->fence_option_file . ' on its host, and end its mysqld if there is one.'
        ],
        [
            $can_read ? 'Read its binlog past the furthest that any replica has received.'
            : 'Its binlog is not read: commits that no replica has are lost.'
        ],
        $self->_hook( 'Shut it down.', shutdown => %call ),
    );
}

sub _election ($election) {
    my $winner = $election->winner;
    my $read   = $winner->channel->read;
    return [ 'Elect ' . $winner->label . '.', map { $_->[0]->label . " is not elected: $_->[1]." } $election->losers ],
        [     'Let it apply its relay log'
            . ( $read ? ' up to ' . position_text($read) : q{} )
            . ', and feed it what it lacks. This is the commit point.' ];
}

sub _promotion ( $self, $promotion ) {
    my $survivor = $promotion->survivor;
    my @vip = MasterHA::Operation::Vip->new( cluster => $self->cluster )->describe( $self->dead, $survivor->config );
    return (
        @vip                            ? [ 'Move the virtual IP.', @vip ]                          : (),
        $promotion->semi_sync->settings ? ['Attach its semi-sync replicas, and turn semi-sync on.'] : (),
        $self->_hook(
            'Activate the address.',
            ip_start => (
                master        => $self->dead,
                new_master    => $survivor->config,
                ssh_reachable => $self->old_master->is_reachable
            )
        ),
        $self->options->{skip_disable_read_only}
        ? ()
        : [ 'Open it for writes.', _on( $survivor, $survivor->server->set_statement( read_only => 'OFF' ) ) ],
    );
}

sub _followers ( $self, $promotion ) {
    my ( $new, $attach, $recovery ) = ( $promotion->survivor, $promotion->attach, $promotion->recovery );
    my %login = $attach->login;
    $login{password} = 'xxx' if %login;
    my @statements = map {
        my $replication = $_->replication;
        my %start       = $_->start_at( $recovery->uses_gtid, $new->snapshot->binlog_position );
        _on(
            $_,
            $replication->change_statement( %login, %{ $attach->address( $_->settings->{host} ) }, %start ),
            $replication->statement('START')
        )
    } $promotion->followers->members;
    my @note =
        $recovery->uses_gtid
        ? ()
        : "The position is the new master's present one; it moves on with the events that it is fed.";
    return (
        $self->options->{skip_change_master} ? ['Level the other replicas, and leave them stopped.']
        : [ 'Level and repoint the other replicas, in parallel.', @statements, @statements ? @note : () ],
        $promotion->keeps_channel ? ()
        : [ "Reset the new master's channel.", _on( $new, $new->replication->statement( RESET => 'ALL' ) ) ],
        $self->_hook(
            'Report.',
            report => (
                master     => $self->dead,
                new_master => $new->config,
                replicas   => [ map { $_->config } $promotion->followers->members ],
                subject    => q{},
                body       => q{}
            )
        ),
        $self->options->{remove_dead_master_conf}
        ? [ sprintf 'If all went well, take [%s] out of %s.', $self->dead->section, $self->cluster->config->path ]
        : (),
    );
}

sub _hook ( $self, $purpose, $name, %call ) {
    my $line = $self->cluster->hooks->command_line( $name, %call ) // return;
    return [ $purpose, $line ];
}

sub _on ( $survivor, @statements ) {
    return map { $survivor->label . ": $_;" } @statements;
}

1;
