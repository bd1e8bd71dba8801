package MasterHA::Cluster::Mysqld;
use MasterHA::Class;

use MasterHA::Error       qw(fail);
use MasterHA::Node::Shell qw(shell_line);
use Types::Standard       qw(Maybe Str);

# Starts and stops one server's mysqld, on its host: by the commands of its section, or else through its systemd unit.

use constant { START_SECONDS => 2, ANSWER_SECONDS => 5 };

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster', required => 1 );
has config => ( is => 'ro', isa => 'MasterHA::Config::Server', required => 1, handles => ['label'] );

# Its socket units, if any, and its service.
has unit => ( is => 'ro', isa => Maybe [Str] );

# $verb is start or stop. A user's command may hold a password, so it is only named.
sub shown_command ( $self, $verb ) {
    my $key = "mysqld_${verb}_command";
    return defined $self->config->$key || !defined $self->unit ? $key : $self->_unit_command($verb);
}

# The command may stay in the foreground, or wait for a long crash recovery. So the caller waits for mysqld to answer.
sub start ($self) {
    $self->_run( start => START_SECONDS );
    return;
}

sub stop ($self) {
    my $seconds = $self->config->hook_timeout;
    return if $self->_run( stop => $seconds );
    fail( $self->label . ": " . $self->shown_command('stop') . " has not ended after $seconds s (hook_timeout)",
        kind => 'timeout' );
}

# True if it has succeeded, and false if it is still running.
sub _run ( $self, $verb, $seconds ) {
    my ( $key, $name ) = ( "mysqld_${verb}_command", $self->shown_command($verb) );
    my $command = $self->config->$key // $self->_unit_command($verb) // fail( $self->label . ": $key is not set" );
    my $answer  = $self->cluster->host( $self->config )->call(
        run_service_command => { command => $command, seconds => $seconds },
        timeout             => $seconds + ANSWER_SECONDS + $self->config->ssh_connection_timeout
    );
    return defined $answer->{exit_code} if !$answer->{exit_code};
    my $output = join q{ }, split q{ }, $answer->{output} =~ tr/\x00-\x1f\x7f/ /r;
    fail( $self->label . ": $name exited with $answer->{exit_code}" . ( length $output ? ": $output" : q{} ),
        kind => 'hook' );
}

sub _unit_command ( $self, $verb ) {
    my $units = shell_line( split q{ }, $self->unit // return undef );
    return ( $self->config->ssh_user eq 'root' ? q{} : 'sudo -n ' ) . "systemctl $verb $units";
}

1;
