package MasterHA::Command::SecondaryCheck;
use MasterHA::Class;
extends 'MasterHA::Command';

use MasterHA::Config::Witnesses qw(witnesses_on);
use MasterHA::Error             qw(error_text);
use MasterHA::Host;
use MasterHA::Host::Address;
use MasterHA::Host::SshOptions qw(option_words);

use constant { MASTER_IS_DEAD => 0, NO_WITNESS => 2, MASTER_IS_ALIVE => 3 };
use constant { WRITE_SECONDS => 3, SPARE_SECONDS => 3 };

sub flags ($self) {
    return {
        'secondary_host=s@' => undef,
        'user=s'            => 'root',
        'port=i'            => 22,
        'options=s'         => undef,
        'timeout=f'         => 5,
        'master_host=s'     => undef,
        'master_ip=s'       => undef,
        'master_port=i'     => 3306,
        'master_user=s'     => undef,
        'master_password=s' => undef,
        'ping_type=s'       => 'SELECT',
    };
}

sub logs_to_file ($self) { return 0 }

# All witnesses look at once. They are heard in the order given, and the first that does not say "dead" decides.
sub run ($self) {
    $self->_check_flags;
    local $0 = $self->name;    # takes the password out of the process list
    $self->on_stop_signal( sub ($) { exit 1 } );

    my @witnesses = map { $self->_send_witness($_) } ( $self->flag('secondary_host') // [] )->@*;
    for my $witness (@witnesses) {
        my $host      = $witness->[0];
        my $exit_code = eval { $self->_hear( $witness->@* ) };
        my $why       = error_text($@);
        if ( !defined $exit_code && $self->_may_do_without( $host->label ) ) {
            say {*STDERR} "$why\nThat is the master's own host, so the other witnesses decide.";
            next;
        }
        $exit_code //= _no_witness( $host, $why );
        return $exit_code if $exit_code != MASTER_IS_DEAD;
    }
    return MASTER_IS_DEAD;
}

# A witness that has been promoted since would otherwise veto the failover of its own lost host for ever.
sub _may_do_without ( $self, $name ) {
    my @all = $self->flag('secondary_host')->@*;
    my @own = witnesses_on( [ map { $self->flag($_) } qw(master_host master_ip) ], @all );
    return @own < @all && grep { $_ eq $name } @own;
}

sub _check_flags ($self) {
    $self->usage_error('--master_host=HOST is required.') if !length $self->flag('master_host');
    $self->usage_error('--timeout must be above 0.')      if $self->flag('timeout') <= 0;
    $self->usage_error("--$_ must be from 1 to 65535.")
        for grep { $self->flag($_) < 1 || $self->flag($_) > 65_535 } qw(port master_port);
    eval { option_words( $self->flag('options') ); 1 } or $self->usage_error( error_text($@) );
    return;
}

sub _send_witness ( $self, $name ) {
    my $address = MasterHA::Host::Address->new(
        ssh_host               => $name,
        ssh_user               => $self->flag('user'),
        ssh_port               => $self->flag('port'),
        ssh_options            => $self->flag('options'),
        ssh_connection_timeout => $self->flag('timeout'),
    );
    my $host = MasterHA::Host->new( config => $address );
    return [ $host, $host->ask( knock => { $self->_master, timeout => $self->flag('timeout') } ) ];
}

sub _hear ( $self, $host, $pending ) {
    my $knock = $pending->result( timeout => 2 * $self->flag('timeout') + SPARE_SECONDS );    # the name, then the port
    if ( !$knock->{connected} ) {
        return _dead( $host, 'reachable' ) if $knock->{answer} eq 'dead';
        return _no_witness( $host, $host->label . " cannot look for the master: $knock->{detail}" );
    }
    return _alive( $host, $knock->{answer} eq 'alive' ? () : "Its port is open: $knock->{detail}" )
        if uc $self->flag('ping_type') ne 'INSERT' || $knock->{answer} ne 'alive' && !$knock->{timed_out};
    return _dead( $host, 'writable' ) if $knock->{timed_out};

    my %login = (
        user     => $self->flag('master_user'),
        password => $self->flag('master_password') // $ENV{MASTERHA_MASTER_PASSWORD}
    );
    my $write = $host->call(
        try_write => { $self->_master, %login, timeout => WRITE_SECONDS },
        timeout   => WRITE_SECONDS + SPARE_SECONDS
    );
    say {*STDERR} $host->label, " logged in without TLS, as the handshake fails: $write->{handshake_failure}"
        if $write->{handshake_failure};
    return _dead( $host, 'writable' ) if $write->{outcome} eq 'stalled';
    return _alive( $host, $write->{outcome} eq 'failed' ? "The write could not be made: $write->{detail}" : () );
}

sub _master ($self) {
    return ( host => $self->flag('master_host'), port => $self->flag('master_port') );
}

sub _dead ( $host, $what ) {
    printf "Monitoring server %s is reachable, Master is not %s from %s. OK.\n", $host->label, $what, $host->label;
    return MASTER_IS_DEAD;
}

sub _alive ( $host, @remarks ) {
    say {*STDERR} $_ for @remarks;
    say 'Master is reachable from ', $host->label, '!';
    return MASTER_IS_ALIVE;
}

sub _no_witness ( $host, $why ) {
    say {*STDERR} $why;
    say 'Monitoring server ', $host->label, ' is NOT reachable!';
    return NO_WITNESS;
}

1;
