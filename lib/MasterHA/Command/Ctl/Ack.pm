package MasterHA::Command::Ctl::Ack;
use MasterHA::Class;
extends 'MasterHA::Command::Ctl::Subcommand';

use MasterHA::Report::View;
use MasterHA::State::Alarms qw(acknowledge);
use MasterHA::State::BinlogAlarm;
use MasterHA::State::Journal;
use MasterHA::State::Markers;

my %WORDS = (
    complete => 'the guard after the last failover',
    error    => 'the guard after a failover that failed',
    binlog   => 'the alarm about a broken binlog',
);

# All of this is in the work dir, so no manager need be running.
sub answer ( $self, $state, $config ) {
    my $markers = MasterHA::State::Markers->new( config => $config );
    my $binlog  = MasterHA::State::BinlogAlarm->new( state => $state );
    my @marks   = ( ( grep { lstat $markers->path($_) } qw(complete error) ), $binlog->is_raised ? 'binlog' : () );
    my $view    = MasterHA::Report::View->new( state => $state )->read // {};
    my @shown   = $view->{is_running} ? @{ $view->{alarms} } : ();

    my %is_stored = -e $state->path ? map { ( "$_->{kind} $_->{id}" => 1 ) } _acknowledge($state) : ();
    $markers->clear(qw(complete error));
    $binlog->remove;
    $self->client($state)->refresh;

    my @cleared = grep { $is_stored{ join q{ },  $_->{kind}, $_->{id} // () } } @shown;
    my @lasting = grep { !$is_stored{ join q{ }, $_->{kind}, $_->{id} // () } && $_->{kind} ne 'binlog_broken' } @shown;
    my @lines   = ( ( map { "cleared $WORDS{$_}." } @marks ), map { "cleared the alarm: $_->{text}" } @cleared );
    push @lines, 'a failover that was waiting for this may now go on.'
        if $view->{is_running} && !$view->{paused} && !defined $view->{writer};
    @lines = 'there was nothing to clear.' if !@lines;
    push @lines, map { "this alarm lasts as long as its cause: $_->{text}" } @lasting;
    return 0, join( q{}, map { $state->app . ": $_\n" } @lines ),
        cleared_markers => \@marks,
        cleared_alarms  => [ map { +{ %$_{qw(id kind)} } } @cleared ],
        lasting_alarms  => [ map { +{ %$_{qw(id kind)} } } @lasting ];
}

sub _acknowledge ($state) {
    return acknowledge( $state, ( MasterHA::State::Journal->last_move($state) // {} )->{id} // q{} );
}

1;
