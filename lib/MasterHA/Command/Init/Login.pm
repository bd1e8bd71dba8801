package MasterHA::Command::Init::Login;
use MasterHA::Class;

use File::Spec;
use MasterHA::Command::Prompt;
use MasterHA::Config::Document;
use MasterHA::Config::Draft;
use MasterHA::Error                    qw(attempt error_text fail);
use MasterHA::Node::Fence::OptionFiles qw(read_client_options);
use POSIX                              qw(isatty);
use Types::Standard                    qw(HashRef Maybe Str);

# Where masterha_init gets its passwords. No other user can read any of these places, as they could an argument.

has defaults_file => ( is => 'ro', isa => Maybe [Str] );

# Those of the file's client groups.
has options => ( is => 'lazy', isa => HashRef );

sub password ( $self, $user ) {
    my $file     = $self->defaults_file;
    my $password = $self->options->{password} // $ENV{MYSQL_PWD} // _ask("Password of $user: ");
    return _checked( password => $password )                if defined $password;
    fail("$file has no password=. Put one under [client].") if defined $file;
    fail('There is no terminal to ask for the password. Set MYSQL_PWD, or give --defaults-file.');
}

# Undef if the user has none to give.
sub repl_password ( $self, $user ) {
    my $password = $ENV{MASTERHA_REPL_PASSWORD}
        // _ask("Password of the replication account $user, which an old master needs to rejoin (Enter skips it): ");
    return length $password ? _checked( repl_password => $password ) : undef;
}

sub _build_options ($self) {
    my $path = $self->defaults_file // return {};
    $path =~ s{\A~(?=/)}{$ENV{HOME} // '~'}e;    # a shell leaves --defaults-file=~/x as it is
    my $text = MasterHA::Config::Document->read($path)->text =~ s/\r\n?/\n/gr;
    my $options;
    my $error = attempt { $options = read_client_options( File::Spec->rel2abs($path), $text ) };
    return $options // fail( "$path: " . error_text($error) );
}

sub _ask ($question) {
    return isatty(0) ? MasterHA::Command::Prompt->ask_secret($question) // fail('No password was given.') : undef;
}

sub _checked ( $key, $password ) {
    return $password if defined MasterHA::Config::Draft->line_for( $key, $password );
    fail("A config file cannot hold that $key: it has a line break or a zero byte, or is longer than 16 kB.");
}

1;
