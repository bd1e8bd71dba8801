package MasterHA::Command::Ctl::Downtime;
use MasterHA::Class;
extends 'MasterHA::Command::Ctl::Subcommand';

use MasterHA::Error qw(fail);
use MasterHA::Report::View;
use MasterHA::State::Downtime qw(downtime_text load_downtimes set_downtime);

sub own_flags ($self) {
    return end => 0,
        map { $_ => undef } qw(host=s port=i for=s reason=s);
}

sub check_flags ($self) {
    my %has = map { $_ => $self->flag_given($_) } qw(host port for reason end);
    return                                                              if !grep { $_ } values %has;
    $self->usage_error('Say which replica: --host=HOST.')               if !$has{host};
    $self->usage_error('Give either --for=TIME, such as 2h, or --end.') if !$has{for} == !$has{end};
    $self->usage_error('--reason goes with --for.')                     if $has{end} && $has{reason};
    return $self->seconds_of('for'), $self->line_of('reason');
}

# A downtime is kept in the work dir, so no manager need be running.
sub answer ( $self, $state, $config ) {
    my @lines     = defined $self->flag('host') ? $self->_change( $state, $self->_server_in($config) ) : ();
    my $downtimes = load_downtimes($state);
    @lines = map { _line( $_, $downtimes->{$_} ) } sort keys %$downtimes if !@lines;
    return 0, join( q{}, map { $state->app . ": $_.\n" } @lines ? @lines : 'no replica is in a downtime' ),
        downtimes => [ map { +{ %{ $downtimes->{$_} }, server => $_ } } sort keys %$downtimes ];
}

sub _change ( $self, $state, $server ) {
    my ( $name, $seconds ) = ( $server->name, $self->seconds_of('for') );
    my $downtime = $seconds && { since => time, until => time + $seconds, reason => $self->flag('reason') };
    $self->_refuse_master( $state, $server ) if $downtime;
    my $before = set_downtime( $state, $name, $downtime );
    $self->client($state)->refresh;
    return
          $downtime ? _line( $name, $downtime )
        : $before   ? "the downtime of $name is over"
        :             "$name was in no downtime";
}

sub _refuse_master ( $self, $state, $server ) {
    my $view = MasterHA::Report::View->new( state => $state )->read;
    return if !$view || !$view->{is_running};
    return
        if !grep { $_->{role} eq 'master' && $_->{hostname} eq $server->hostname && $_->{port} == $server->port }
        @{ $view->{servers} };
    fail( $server->name . ' is the master. Switch over first, or use masterha_ctl pause.' );
}

sub _server_in ( $self, $config ) {
    my ( $host, $port ) = map { $self->flag($_) } qw(host port);
    my @found = grep { $_->hostname eq $host } $config->servers;
    @found = grep { $_->ip eq $host } $config->resolve->servers if !@found;
    @found = grep { $_->port == $port } @found                  if defined $port;
    return $found[0]                                       if @found == 1;
    fail("$host has several servers. Choose with --port.") if @found;
    fail(
        sprintf '%s is not a server in %s, which has %s.',
        join( ':', $host, $port // () ),
        $config->path, join ', ', map { $_->name } $config->servers
    );
}

sub _line ( $name, $downtime ) {
    return "$name is in a downtime " . downtime_text($downtime);
}

1;
