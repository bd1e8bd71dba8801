package MasterHA::Node::Command::FilterMysqlbinlog;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use MasterHA::Node::Command          qw(run_command);
use MasterHA::Node::Command::LogText qw(filter_text);

sub run ( $class, @arguments ) {
    return run_command( { name => 'filter_mysqlbinlog', main => \&_main }, @arguments );
}

sub _main ($options) {
    binmode $_ for \*STDIN, \*STDOUT;
    STDOUT->autoflush(0);
    filter_text( \*STDIN, sub ($text) { print {*STDOUT} $text or die "cannot write: $!\n" } );
    die "cannot read the input\n" if STDIN->error;
    STDOUT->flush or die "cannot write: $!\n";
    return 0;
}

1;
